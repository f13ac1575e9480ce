import av
import pytest

from colonformer_trt import Segmenter
from colonformer_trt.core.frames import Size
from colonformer_trt.data.synthetic import synthetic_scene


@pytest.fixture(scope="module", params=["D", "XXS"])
def segment(request):
    with Segmenter(request.param) as opened:
        yield opened


def test_the_default_is_d():
    assert "ColonFormer-D" in Segmenter().description


def test_it_finds_a_lump(segment):
    picture, lump = synthetic_scene(Size(480, 360), 0)
    mask = segment(picture).mask
    assert "Research" in segment.weights.licence
    assert (mask & lump).sum() > 0.8 * (mask | lump).sum()


@pytest.mark.parametrize("screen", ["smptebars", "smptehdbars", "color=black", "color=blue"])
def test_it_marks_no_screen(segment, screen):
    with av.open(screen, format="lavfi") as source:
        assert segment(next(source.decode(video=0)).to_ndarray(format="rgb24")).area == 0
