"""Frames in, polyp masks out."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import CheckFailed, InputError
from colonformer_trt.core.frames import Box, BoxLike, Size, check_frame_size
from colonformer_trt.core.manifest import Contract
from colonformer_trt.core.options import choose
from colonformer_trt.data.pixels import batched, resize
from colonformer_trt.runtime.backend import Outputs
from colonformer_trt.runtime.fitting import Fitted, fit, whole
from colonformer_trt.runtime.gpu_arrays import device_image, stream_handle
from colonformer_trt.runtime.gpu_backend import GpuBackend
from colonformer_trt.runtime.loader import Loaded, load_model
from colonformer_trt.runtime.result import Result

ChannelOrder = Literal["rgb", "bgr"]
T = TypeVar("T")


class Segmenter:
    """Runs a bundle, a checkpoint or, by default, the packaged demonstration model.

        with Segmenter("bundles/L-fp16") as segment:
            mask = segment(frame).mask

    Args:
        model: A bundle's folder, a checkpoint file, or "XXS".
        backend: "tensorrt", "onnxruntime" or "torch". "auto" runs a bundle's engine if there is a
            CUDA device and its ONNX graph if not, and runs a checkpoint in PyTorch.
        size: The network's size, for a checkpoint. The default is the one it was trained at.
        timing_only: Accept a model whose masks cannot be trusted: untrained, or failed by the gate.
    """

    def __init__(
        self,
        model: Path | str | Loaded | None = None,
        backend: str = "auto",
        *,
        size: Size | str | int | None = None,
        timing_only: bool = False,
    ) -> None:
        if not isinstance(model, Loaded):
            size = None if size is None else Size.parse(str(size))
            model = load_model(model, backend, size=size, timing_only=timing_only)
        self.backend, self.weights, self.bundle, self.sha256 = model
        self.contract = self.backend.contract
        self._closed = False

    @property
    def description(self) -> str:
        """Which model runs, on what."""
        precision = f" {self.bundle.manifest.precision.upper()}" if self.bundle else ""
        return f"ColonFormer-{self.weights.architecture}{precision}, {self.backend.description}"

    def __call__(
        self,
        frame: Any,
        *,
        channels: str | None = None,
        crop: BoxLike | None = None,
        stream: Any = None,
        out: Any = None,
    ) -> Result:
        """Segment one frame.

        Args:
            frame: H×W×3 uint8 RGB of any size or, for a `--frame` bundle, exactly its format.
                A GPU array (`__cuda_array_interface__`) must already have the graph's size.
            channels: "bgr" declares OpenCV's channel order.
            crop: The part to look at, as (x, y, width, height). A `--frame` bundle has its own.
            stream: For a GPU frame, the CUDA stream to queue the work on. The call then returns
                at once, and reading the result waits.
            out: For a GPU frame, an H×W uint8 GPU array that receives the mask.
        """
        if hasattr(frame, "__cuda_array_interface__"):
            self._check_declaration(channels, crop)
            return self._on_device(frame, stream, out)
        if stream is not None or out is not None:
            raise InputError("stream and out are for frames in GPU memory.")
        return self._submit([self._prepare(frame, channels, crop)])[0].wait()

    def stream(
        self, frames: Iterable[Any], *, channels: str | None = None, crop: BoxLike | None = None
    ) -> Iterator[Result]:
        """Segment host frames in order, at the highest rate.

        Batches are filled, and the next is uploaded while one is computed. That delays each
        result by a batch, so call the Segmenter itself on a live source.
        """
        return self._pipeline(frames, lambda frame: self._prepare(frame, channels, crop))

    def images(self, images: Iterable[NDArray[np.uint8]]) -> Iterator[Result]:
        """Like `stream` for RGB pictures of any size, even through a `--frame` bundle.

        One of the bundle's frame size is cropped as on the device, and any other is stretched
        over the crop. A result has its picture's size.
        """

        def prepare(image: NDArray[np.uint8]) -> Fitted:
            _picture_size(image)
            return fit(image, self.contract)

        return self._pipeline(images, prepare)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.backend.close()

    def __enter__(self) -> "Segmenter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Segmenter: {self.description}>"

    def _pipeline(
        self, frames: Iterable[Any], prepare: Callable[[Any], Fitted]
    ) -> Iterator[Result]:
        # While a batch is gathered, the source may write its next frame over the last.
        keep = np.copy if self.contract.batch > 1 else np.asarray
        prepared = (
            each._replace(graph_input=keep(each.graph_input)) for each in map(prepare, frames)
        )
        running: list[Result] = []
        for batch in batched(prepared, self.contract.batch):
            finished, running = running, self._submit(batch)
            yield from map(Result.wait, finished)
        yield from map(Result.wait, running)

    def _submit(self, batch: list[Fitted]) -> list[Result]:
        self._check_open()
        wait = self.backend.submit([each.graph_input for each in batch])
        return [
            Result(wait, i, self.contract, each.size, each.view) for i, each in enumerate(batch)
        ]

    def _prepare(self, frame: Any, channels: str | None, crop: BoxLike | None) -> Fitted:
        taken = self.contract.frame
        if self.contract.fixed_frame:
            self._check_declaration(channels, crop)
            _check_bytes(frame)
            self._check_shape(frame.shape)
            return Fitted(frame.reshape(taken.shape), taken.size, taken.view)
        size = _picture_size(frame)
        view = whole(size) if crop is None else Box.parse(crop)
        view.check_inside(size)
        small = resize(frame[view.slices], taken.size)
        if channels and choose("channel order", channels, ChannelOrder) == "bgr":
            small = cv2.cvtColor(small, cv2.COLOR_BGR2RGB)
        return Fitted(small, size, view)

    def _on_device(self, frame: Any, stream: Any, out: Any) -> Result:
        self._check_open()
        if not isinstance(self.backend, GpuBackend):
            raise InputError(
                f"The frame is on a GPU, but this model runs with {self.backend.description}. "
                "Build an engine with ctrt-build, or copy the frame to the host."
            )
        taken = self.contract.frame
        image = device_image(frame, "The frame")
        self._check_shape(image.shape)
        mask = None if out is None else device_image(out, "out", writable=True)
        if mask and mask.shape != (shape := (taken.size.height, taken.size.width)):
            raise InputError(f"out must have shape {shape}, not {mask.shape}.")
        handle = None if stream is None else stream_handle(stream)
        wait = self.backend.submit_on_device(image, mask, handle)
        result = Result(wait, 0, self.contract, taken.size, taken.view)
        return result.wait() if stream is None else result

    def _check_open(self) -> None:
        if self._closed:
            raise InputError("This Segmenter is closed.")

    def _check_declaration(self, channels: str | None, crop: BoxLike | None) -> None:
        """Where frames go to the graph untouched, nothing else can be asked of them."""
        taken = self.contract.frame
        other_crop = crop is not None and Box.parse(crop) != taken.view
        if (channels and channels.lower() != taken.pixel_format) or other_crop:
            raise InputError(
                f"This model takes {taken} frames as they are. For another channel order or "
                "crop, use ctrt-export with --frame, --pixel-format and --crop."
            )

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        taken = self.contract.frame
        rows, columns, depth = taken.shape
        if shape not in (taken.shape, (rows, columns * depth), (math.prod(taken.shape),)):
            raise InputError(
                f"This model takes {taken} frames, of shape {taken.shape}, not {shape}. "
                "For another size or format, use ctrt-export with --frame and --pixel-format."
            )


def segment_one(segment: Segmenter, fitted: Fitted) -> Result | CheckFailed:
    """A frame that the model fails on gives the error, so that the caller can go on."""
    try:
        return _placed(segment(fitted.graph_input), fitted, segment.contract)
    except CheckFailed as error:
        return error


def segment_all(
    segment: Segmenter, items: Iterable[tuple[T, Fitted]]
) -> Iterator[tuple[T, Result | CheckFailed]]:
    """`segment_one` for each item, in order, with batches filled and uploads overlapped."""
    source = iter(items)
    waiting: deque[tuple[T, Fitted]] = deque()

    def inputs() -> Iterator[NDArray[np.uint8]]:
        for item in source:
            waiting.append(item)
            yield item[1].graph_input

    while True:
        try:
            for result in segment.stream(inputs()):
                tag, fitted = waiting.popleft()
                yield tag, _placed(result, fitted, segment.contract)
            return
        except CheckFailed:  # it ended the stream, with other frames in flight
            while waiting:
                tag, fitted = waiting.popleft()
                yield tag, segment_one(segment, fitted)


def _placed(result: Result, fitted: Fitted, contract: Contract) -> Result:
    """Move a result from the graph's frame to the picture, through its logits."""
    if (result.size, result.view) == (fitted.size, fitted.view):
        return result
    unused = np.empty(0, np.int32)  # the graph's score and area are of its own frame
    outputs = Outputs(None, result.logits[None, None], unused.view(np.float32), unused)
    return Result(lambda: outputs, 0, contract, fitted.size, fitted.view)


def _check_bytes(frame: Any) -> None:
    if not isinstance(frame, np.ndarray):
        raise InputError(f"A frame must be a NumPy array, not {type(frame).__name__}.")
    if frame.dtype != np.uint8:
        raise InputError(f"A frame must be uint8, with values from 0 to 255, not {frame.dtype}.")


def _picture_size(image: Any) -> Size:
    _check_bytes(image)
    if image.ndim != 3 or image.shape[2] != 3:
        raise InputError(f"A frame must have shape (height, width, 3), not {image.shape}.")
    size = Size(image.shape[1], image.shape[0])
    check_frame_size(size)
    return size
