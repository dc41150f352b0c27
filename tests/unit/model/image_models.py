"""A model on a tiny backbone that tells reddish, greenish and bluish pictures apart."""

import numpy as np
from PIL import Image

from frozencal.backbones.encoder import load_encoder
from frozencal.backbones.weights import read_weights
from frozencal.calibrators import fit_calibrators
from frozencal.features import Examples, FeatureSet
from frozencal.files import file_digest
from frozencal.heads import Head, Run
from frozencal.model.building import fit_model
from frozencal.model.folder import BackboneCard, Card, FeatureLayout, write_model
from frozencal.model.rules import Policy
from tests.unit.backbones.tiny import store_weights
from tests.unit.model.made_up import CLASSES


def image_model(folder, spec, checkpoint, calibrator="ts", normalize=False, **options):
    weights = folder / "weights"
    store_weights(spec, weights, checkpoint=checkpoint)
    encoder, rows = load_encoder(weights, options, "cpu"), np.arange(90)
    labels = rows % 3
    pixels = np.random.default_rng(1).integers(0, 128, (90, 4, 4, 3), np.uint8)
    pixels[rows, ..., labels] += 127
    sizes = [(45, 70), (61, 40)]
    values = encoder.encode([Image.fromarray(pixels[row]).resize(sizes[row % 2]) for row in rows])
    width, final = values.shape[1], encoder.final_width
    layout = FeatureLayout(
        width=width, final_width=final, middle_width=width - final, normalize=normalize
    )
    pool = FeatureSet(layout.prepare(values), final, Examples(rows, labels, rows, rows, CLASSES))

    # Class means, scaled so that no probability saturates and hides a difference.
    centre = pool.values.mean(axis=0)
    weight = np.stack([pool.values[labels == label].mean(axis=0) - centre for label in range(3)])
    weight /= ((pool.values - centre) @ weight.T).std()
    head = Head(Run(method="means", seed=0), weight, -weight @ centre)
    noisy = np.where(rows % 10 == 0, (labels + 1) % 3, labels)
    fit = fit_calibrators([calibrator], head.logits(pool.values), noisy, rows)[calibrator]
    model = fit_model(head, fit.calibrator, pool, pool, rows, fit.held_out, Policy(0.1))
    model.about = Card(
        backbone=BackboneCard(**spec, sha256=file_digest(weights), options=options),
        preprocessing=read_weights(weights).preprocessing.with_options(options),
        features=layout,
    )
    return write_model(folder / "model", model, weights)
