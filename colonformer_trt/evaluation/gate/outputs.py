"""A device reads the graph's mask and area, so those must follow from its logits."""

import numpy as np

from colonformer_trt.core.manifest import Contract, logit_tolerance
from colonformer_trt.data.pixels import resize
from colonformer_trt.runtime.backend import Outputs


def stray_pixels(outputs: Outputs, slot: int, contract: Contract) -> int:
    """Count where one frame's mask and area differ from OpenCV's reading of it, ties aside."""
    view, logits, area = contract.frame.view, outputs.logits[slot, 0], int(outputs.area[slot])
    # A GPU backend leaves out the mask of a batch whose areas are all 0.
    empty = np.zeros(contract.outputs[0].shape[1:], np.uint8)
    mask = empty if outputs.mask is None else outputs.mask[slot]
    margin = resize(logits, view.size) - contract.logit_threshold
    decided = np.abs(margin) > logit_tolerance("fp32", float(np.abs(logits).max()))
    inside = mask[view.slices]
    wrong = int(np.count_nonzero(decided & (inside != (margin >= 0))))
    return wrong + abs(int(inside.sum()) - area) + abs(int(mask.sum()) - area)
