"""Segment frames that pycuda holds on the GPU: python examples/pycuda_frames.py BUNDLE

The frames are noise. A capture card's SDK would write its own into `frame`, on `stream`.
"""

import sys

import numpy as np
import pycuda.autoinit  # noqa: F401 (its context must be current when the Segmenter is made)
from pycuda import driver, gpuarray

from colonformer_trt import Segmenter

with Segmenter(sys.argv[1]) as segment:
    taken = segment.contract.frame
    stream = driver.Stream()
    captured = driver.pagelocked_empty(taken.shape, np.uint8)
    frame = gpuarray.empty(taken.shape, np.uint8)
    mask = gpuarray.empty((taken.size.height, taken.size.width), np.uint8)

    for number in range(10):
        captured[...] = np.random.default_rng(number).integers(0, 256, taken.shape)
        frame.set_async(captured, stream)
        result = segment(frame, stream=stream, out=mask)  # returns at once
        # Kernels queued on `stream` from here on see the finished mask.
        print(number, result.score, result.area)  # waits for this frame
