import pytest

from colonformer_trt.core.frames import Size
from colonformer_trt.data.images import write_image
from colonformer_trt.data.synthetic import synthetic_scene


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Six unlabelled pictures for `small_bundle`."""
    folder = tmp_path_factory.mktemp("scenes")
    for seed in range(6):
        write_image(folder / f"{seed}.png", synthetic_scene(Size(120, 90), seed + 10)[0])
    return folder
