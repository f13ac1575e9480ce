import pytest

from tests.video.doubles import use_blue_finder


@pytest.fixture
def predict(ctrt, monkeypatch, tmp_path):
    """`ctrt-predict` with the stand-in model, in an empty folder."""
    use_blue_finder(monkeypatch)
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: ctrt("predict", *arguments)
