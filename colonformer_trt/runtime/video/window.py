"""The live window, where OpenCV has one."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import cv2
import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError

_TITLE = "ColonFormer (Q or Esc stops)"
_STOP_KEYS = (ord("q"), ord("Q"), 27)


def check_window() -> None:
    """Ask first: with no display, Qt ends the process instead of raising an error."""
    if re.search(r"GUI:\s+NONE", cv2.getBuildInformation()):
        raise InputError(
            "--show needs an OpenCV with windows, and this one has none. Run:\n"
            "pip uninstall -y opencv-python-headless && pip install opencv-python"
        )
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        raise InputError("--show needs a display, and DISPLAY is not set.")


@contextmanager
def window() -> Iterator[Callable[[NDArray[np.uint8]], bool]]:
    """Yield `show(rgb)`, which is false once the user asks to stop. For the main thread only."""

    def show(picture: NDArray[np.uint8]) -> bool:
        cv2.imshow(_TITLE, cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
        stop = cv2.waitKey(1) in _STOP_KEYS
        # 0 once closed; toolkits that cannot tell give -1.
        return not stop and cv2.getWindowProperty(_TITLE, cv2.WND_PROP_VISIBLE) != 0

    cv2.namedWindow(_TITLE, cv2.WINDOW_NORMAL | cv2.WINDOW_KEEPRATIO)
    try:
        yield show
    finally:
        cv2.destroyAllWindows()
