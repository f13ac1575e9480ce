import pytest

from tests.training.polyps import write_set


@pytest.fixture(scope="session")
def polyp_folder(tmp_path_factory):
    """Ten synthetic images with masks. Tests do not change it."""
    return write_set(tmp_path_factory.mktemp("data") / "Polyps", 10)
