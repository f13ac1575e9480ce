"""The results that Python gives, for the C++ programs to match."""

import numpy as np

from colonformer_trt import Segmenter

FRAMES = 3  # Sample::kFrames


def write_results(folder, frames, backend):
    """Beside `folder/bundle`, the files that cpp/tests/sample.hpp reads."""
    with Segmenter(folder / "bundle", backend) as segment:
        outputs = [segment.backend.submit([frame], mask=True)()[:4] for frame in frames]
    masks, logits, scores, areas = (
        np.stack([one[0] for one in each]) for each in zip(*outputs, strict=True)
    )
    assert len({mask.tobytes() for mask in masks if mask.any() and not mask.all()}) == FRAMES
    files = {
        "frames": np.stack(frames),
        "masks": masks,
        "logits": logits,
        "scores": scores,
        "areas": areas,
    }
    for name, array in files.items():
        array.tofile(folder / f"{name}.bin")
    return folder
