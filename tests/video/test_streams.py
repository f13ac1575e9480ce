import threading
import tracemalloc
import weakref
from contextlib import closing
from itertools import count

import av
import numpy as np
import pytest

from colonformer_trt import InputError
from colonformer_trt.core.frames import Box, FrameFormat, Size
from colonformer_trt.core.manifest import make_contract
from colonformer_trt.data.decoding import PIXEL_FORMATS, Frame
from colonformer_trt.data.field_of_view import View
from colonformer_trt.runtime.video.alarm import Alarm, State
from colonformer_trt.runtime.video.handover import DEPTH, consumed
from colonformer_trt.runtime.video.streams import file_steps, fit_frame, live_steps
from tests.bundles import noise
from tests.video.doubles import INFO, blue_finder, picture

SMALL = Size(16, 16)
PATIENCE_S = 60


def whole(frame):
    return View(frame.size.whole, frame.size.whole)


class FastCamera:
    """Simulated time, in which a frame comes every millisecond and the model takes five."""

    def __init__(self, frames):
        self.frames, self.now_ms = frames, 0
        self.alive = weakref.WeakValueDictionary()
        self._due, self._sent = threading.Semaphore(1), threading.Semaphore(0)
        self.result_taken = threading.Semaphore(1)
        self._calls = count()

    def __iter__(self):
        for number in range(self.frames):
            assert self._due.acquire(timeout=PATIENCE_S)
            self.now_ms = number
            self.alive[number] = frame = picture(None, SMALL)
            yield Frame(number, 0, frame)
            if number:
                self._sent.release()

    def run_model(self):
        assert self.result_taken.acquire(timeout=PATIENCE_S)
        end_ms = 5 * next(self._calls) + 5
        for _ in range(end_ms - 5, min(end_ms, self.frames - 1)):
            self._due.release()
            assert self._sent.acquire(timeout=PATIENCE_S)
        self.now_ms = end_ms


def test_a_source_five_times_faster_leaves_memory_flat_and_masks_fresh():
    camera = FastCamera(10_000)
    segment = blue_finder(before_each=camera.run_model, frame=FrameFormat(SMALL))
    done = dropped = 0
    memory = {}
    tracemalloc.start()
    try:
        for step in live_steps(segment, camera, Alarm(), whole, clock=lambda: camera.now_ms / 1000):
            assert 5 - 1e-6 <= step.age_ms < 2 * 5
            assert len(camera.alive) <= 4
            done, dropped = done + 1, dropped + step.dropped
            if done in (200, 2000):
                memory[done] = tracemalloc.get_traced_memory()[0]
            camera.result_taken.release()
    finally:
        tracemalloc.stop()
    assert (done, dropped) == (2001, 7999)
    assert memory[2000] - memory[200] < 100_000  # the frames between them hold 7 MB


def test_a_result_that_comes_late_is_stale():
    now = [0.0]
    segment = blue_finder(before_each=lambda: now.append(0.501))
    steps = live_steps(segment, [Frame(0, 0, picture(None))], Alarm(), whole, clock=lambda: now[-1])
    assert [step.state for step in steps if step.frame] == [State.STALE]


def test_a_files_stages_run_at_once_and_keep_every_frame():
    decoded, calls = [], count()
    decoder_ahead, model_ahead = threading.Event(), threading.Event()

    def frames():
        for number in range(500):
            decoded.append(number)
            if number == 2:
                decoder_ahead.set()
            yield Frame(number, 10.0 * number, picture(None, SMALL))

    def run_model():
        assert decoder_ahead.wait(PATIENCE_S)
        if next(calls) == 3:
            model_ahead.set()

    numbers = []
    for step in file_steps(blue_finder(before_each=run_model), frames(), Alarm(), whole):
        assert model_ahead.wait(PATIENCE_S)
        numbers.append(step.frame.number)
        assert len(decoded) - len(numbers) <= 2 * DEPTH + 4
    assert numbers == list(range(500))


@pytest.mark.parametrize("steps", [file_steps, live_steps])
def test_an_error_on_a_thread_reaches_the_caller(steps):
    def broken():
        raise InputError("unplugged")
        yield

    with pytest.raises(InputError, match="unplugged"):
        list(steps(blue_finder(), broken(), Alarm(), whole))


def test_leaving_early_ends_the_threads():
    before = set(threading.enumerate())
    endless = (Frame(number, number, picture()) for number in count())
    with closing(file_steps(blue_finder(), endless, Alarm(), whole)) as steps:
        next(steps)
    assert set(threading.enumerate()) <= before


def test_an_encoders_error_stops_its_feeder():
    def encode(_):
        raise InputError("disk full")

    with pytest.raises(InputError, match="disk full"), consumed(encode) as feed:
        for number in count():
            feed(number)


@pytest.mark.parametrize("layout", ["uyvy", "yuyv", "nv12"])
def test_a_cameras_own_bytes_reach_a_matching_bundle(layout):
    taken = FrameFormat(Size(50, 34), layout, "bt709-limited", Box(4, 2, 40, 30))
    contract, data = make_contract(INFO, frame=taken), noise(taken, 1)[0]
    decoder = av.CodecContext.create("rawvideo", "r")  # as for a V4L2 device
    decoder.width, decoder.height, decoder.pix_fmt = 50, 34, PIXEL_FORMATS[layout]
    (pixels,) = decoder.decode(av.Packet(data.tobytes()))
    assert np.array_equal(fit_frame(Frame(0, 0, pixels), contract, taken.view).graph_input, data)
    pixels.colorspace = 6  # BT.601, so it must be converted
    assert not np.array_equal(fit_frame(Frame(0, 0, pixels), contract, taken.view)[0], data)
