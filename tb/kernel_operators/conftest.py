import pytest

from . import models


@pytest.fixture(scope="session")
def normalized():
    return models.compiled(models.normalized(), {"LRN": models.LRN})


@pytest.fixture(scope="session")
def printing():
    """Its kernel prints, and aborts where the first two levels are the highest."""
    return models.compiled(models.blended(', mode="print"'), models.BLEND)
