"""Converged heads in float32 on the best device at hand, against float64 on the CPU."""

import numpy as np
import pytest
from scipy.special import softmax

from frozencal.features import read_features
from frozencal.probing.training import train_probes
from tests.unit.probing.plain import write_blobs


@pytest.mark.parametrize("method", ["logistic", "lda", "blend"])
def test_a_converged_head_follows_float64(method, tmp_path):
    def probabilities(dtype, device):
        train, val = map(read_features, write_blobs(tmp_path, (700, 700), 48, 10, dtype))
        trained, _ = train_probes(
            train, val, methods=[method], folds_of_seeds={0: None}, device=device
        )
        return softmax(trained.heads[0].logits(val.values), axis=1)

    found, exact = probabilities(np.float32, "auto"), probabilities(np.float64, "cpu")
    np.testing.assert_allclose(found, exact, atol=5e-3)
