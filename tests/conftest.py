import gc
import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real images, features and predictions with known answers."""
    folder = os.environ.get("FROZENCAL_TEST_DATA")
    if not folder:
        pytest.skip("set FROZENCAL_TEST_DATA to run the checks on real data")
    return Path(folder).resolve()


def pytest_collection_finish():
    """All libraries are loaded by now, and no garbage collection need walk through them again."""
    gc.freeze()
