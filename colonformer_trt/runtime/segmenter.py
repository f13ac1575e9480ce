"""Frames in, polyp masks out."""

import math
import os
import threading
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, Literal, TypeVar

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from colonformer_trt.core.errors import CheckFailed, InputError
from colonformer_trt.core.frames import Box, BoxLike, Size
from colonformer_trt.core.manifest import Tensor, check_threshold
from colonformer_trt.core.options import choose
from colonformer_trt.data.iteration import batched
from colonformer_trt.data.picture import thumbnail_of
from colonformer_trt.data.pixels import sample_view
from colonformer_trt.runtime.fitting import (
    Fitted,
    as_bytes,
    as_picture,
    fit,
    is_encoded,
    p010_bytes,
)
from colonformer_trt.runtime.gpu_arrays import device_image, stream_handle
from colonformer_trt.runtime.gpu_backend import GpuBackend
from colonformer_trt.runtime.loader import Loaded, Model, load_model
from colonformer_trt.runtime.result import Result

ChannelOrder = Literal["rgb", "bgr"]
T = TypeVar("T")


class Segmenter:
    """Runs a bundle, a checkpoint or, by default, the packaged model D.

        with Segmenter("bundles/L-fp16") as segment:
            mask = segment(frame).mask

    Args:
        model: A bundle's folder, a checkpoint file, "D", "XXS", or a live network, which is copied.
        backend: "tensorrt", "onnxruntime", "torch", or on a GPU "compile" for torch.compile.
            "auto" runs a bundle's engine if there is a CUDA device, and a checkpoint in PyTorch.
            An engine that was built on a GPU needs one:
            ask for "onnxruntime" to run that bundle on the CPU.
        size: The network's size, for a checkpoint. The default is the one it was trained at.
        threshold: The least probability that is marked. The default is a bundle's own, or 0.5.
        timing_only: Accept a model whose masks cannot be trusted: untrained, or failed by the gate.
    """

    def __init__(
        self,
        model: Model | Loaded | None = None,
        backend: str = "auto",
        *,
        size: Size | str | int | None = None,
        threshold: float | None = None,
        timing_only: bool = False,
    ) -> None:
        if threshold is not None:
            check_threshold(threshold)
        if not isinstance(model, Loaded):
            size = None if size is None else Size.parse(str(size))
            model = load_model(model, backend, size=size, timing_only=timing_only)
        self.backend, self.weights, self.bundle, self.sha256, self.trained_on = model
        own = self.backend.contract
        self.contract = replace(own, threshold=threshold or own.threshold)
        self._graph_marks = self.contract == own  # otherwise masks are drawn from the logits
        self._closed, self._pid = False, os.getpid()
        self._unread: dict[int, Result] = {}  # by thread: its last mask that stayed on the GPU

    @property
    def description(self) -> str:
        """Which model runs, on what."""
        precision = f" {self.bundle.manifest.precision.upper()}" if self.bundle else ""
        size, threshold = self.contract.network_size, self.contract.threshold
        settings = f"{size}, threshold {threshold:g}" if threshold != 0.5 else size
        model = f"ColonFormer-{self.weights.architecture}{precision}"
        return f"{model}, {settings}, {self.backend.description}"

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
            frame: H×W×3 uint8 RGB of any size or, for a `--frame` bundle, exactly its format,
                as bytes. p010 may also be uint16.
                Also an image file, a PIL image, or a CPU tensor: that may be 3×H×W too, and hold
                floats from 0 to 1.
                A GPU array (`__cuda_array_interface__`) must already have the graph's size.
            channels: "bgr" declares OpenCV's channel order.
            crop: The part to look at, as (x, y, width, height). A `--frame` bundle has its own.
            stream: For a GPU frame, the CUDA stream to queue the work on. The call then returns
                at once, and reading the result waits.
            out: For a GPU frame, an H×W uint8 GPU array that receives the mask. If the model
                fails on the frame and the result is never read, the next call fails instead.
        """
        if hasattr(frame, "__cuda_array_interface__"):
            self._check_declaration(channels, crop)
            return self._on_device(frame, stream, out)
        if stream is not None or out is not None:
            raise InputError("stream and out are for frames in GPU memory.")
        return self._submit([self._prepare(frame, channels, crop)])[0].wait()

    def frame_buffer(self) -> NDArray[np.uint8]:
        """A new array of the graph's frame shape, to capture into.

        With a GPU it is page-locked, so the frame is uploaded with no copy on the host. It may
        be filled again as soon as a call returns, and it stays valid after `close`.
        """
        self._check_open()
        shape = self.contract.frame.shape
        if isinstance(self.backend, GpuBackend):
            return self.backend.pinned_array(Tensor("frame", "uint8", shape))
        return np.zeros(shape, np.uint8)

    def stream(
        self, frames: Iterable[Any], *, channels: str | None = None, crop: BoxLike | None = None
    ) -> Iterator[Result]:
        """Segment host frames in order, at the highest rate.

        Batches are filled, and the next is uploaded while one is computed. That delays each
        result by a batch, so call the Segmenter itself on a live source.
        """
        return self._results(self._prepare(frame, channels, crop) for frame in frames)

    def images(self, images: Iterable[Any]) -> Iterator[Result]:
        """Like `stream` for RGB pictures of any size, even through a `--frame` bundle.

        One of the bundle's frame size is cropped as on the device, and any other is stretched
        over the crop. A result has its picture's size.
        """
        return self._results(fit(as_picture(image), self.contract) for image in images)

    def run_fitted(
        self, items: Iterable[tuple[T, Fitted]]
    ) -> Iterator[tuple[T, Result | CheckFailed]]:
        """The pipeline behind `stream`, for tagged frames that other threads may have fitted.

        A frame that the model fails on gives its error, so that the caller can go on.
        """
        running: list[tuple[T, Result]] = []
        # The empty batch at the end collects the last results.
        for batch in chain(batched(items, self.contract.batch), [[]]):
            results = self._submit([fitted for _, fitted in batch]) if batch else []
            yield from ((tag, _outcome(result)) for tag, result in running)
            running = [(tag, result) for (tag, _), result in zip(batch, results, strict=True)]

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.backend.close()
            for thread in list(self._unread):
                self._check_unread(thread)

    def __enter__(self) -> "Segmenter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Segmenter: {self.description}>"

    def _results(self, frames: Iterable[Fitted]) -> Iterator[Result]:
        # While a batch is gathered, the source may write its next frame over the last.
        keep: Any = np.copy if self.contract.batch > 1 else np.asarray
        kept = ((None, each._replace(graph_input=keep(each.graph_input))) for each in frames)
        for _, outcome in self.run_fitted(kept):
            if isinstance(outcome, CheckFailed):
                raise outcome
            yield outcome

    def _submit(self, batch: list[Fitted]) -> list[Result]:
        self._check_open()
        self._check_unread(threading.get_ident())
        computed = self.backend.submit([each.graph_input for each in batch])
        wait = computed if self._graph_marks else lambda: computed()._replace(mask=None)
        return [
            Result(wait, i, self.contract, size, view, thumbnail=self._missing_thumbnail(frame))
            for i, (frame, size, view) in enumerate(batch)
        ]

    def _missing_thumbnail(self, frame: NDArray[np.uint8]) -> NDArray[np.float32] | None:
        """For a graph that makes none. It cannot wait, as the caller may overwrite the frame."""
        if self.contract.has_thumbnail:
            return None
        return thumbnail_of(sample_view(frame, self.contract.frame))

    def _prepare(self, frame: Any, channels: str | None, crop: BoxLike | None) -> Fitted:
        taken, fixed = self.contract.frame, self.contract.fixed_frame
        if is_encoded(frame):  # it is RGB, whatever the device captures
            if channels and channels.lower() != "rgb":
                raise InputError("Files and PIL images are always read as RGB. Drop `channels`.")
            if fixed:
                self._check_declaration(None, crop)
        elif fixed:
            self._check_declaration(channels, crop)
            frame = p010_bytes(frame) if taken.pixel_format == "p010" else as_bytes(frame)
            self._check_shape(frame.shape)
            return Fitted(frame.reshape(taken.shape), taken.size, taken.view)
        view = None if crop is None else Box.parse(crop)
        bgr = choose("channel order", channels or "rgb", ChannelOrder) == "bgr"
        return fit(as_picture(frame), self.contract, view, bgr=bgr)

    def _on_device(self, frame: Any, stream: Any, out: Any) -> Result:
        self._check_open()
        if not isinstance(self.backend, GpuBackend):
            raise InputError(
                f"The frame is on a GPU, but this model runs with {self.backend.description}. "
                "Build an engine with ctrt-build, or copy the frame to the host."
            )
        if out is not None and not self._graph_marks:
            raise InputError("out gets the graph's own mask. Give ctrt-export the threshold.")
        taken = self.contract.frame
        image = device_image(frame, "The frame", uint16=taken.pixel_format == "p010")
        self._check_shape(image.shape)
        mask = None if out is None else device_image(out, "out", writable=True)
        if mask and mask.shape != (shape := (taken.size.height, taken.size.width)):
            raise InputError(f"out must have shape {shape}, not {mask.shape}.")
        handle = None if stream is None else stream_handle(stream)
        self._check_unread(threading.get_ident())
        wait = self.backend.submit_on_device(image, mask, handle)
        result = Result(wait, 0, self.contract, taken.size, taken.view, mask_on_gpu=bool(mask))
        if mask and stream is not None:
            self._unread[threading.get_ident()] = result
        return result.wait() if stream is None else result

    def _check_unread(self, thread: int) -> None:
        if (result := self._unread.pop(thread, None)) and os.getpid() == self._pid:
            result.check_unread()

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
            packed = f" or, in bytes, {rows, columns * depth}" if taken.bits == 10 else ""
            raise InputError(
                f"This model takes {taken} frames, of shape {taken.shape}{packed}, not {shape}. "
                "For another size or format, use ctrt-export with --frame and --pixel-format."
            )


def _outcome(result: Result) -> Result | CheckFailed:
    try:
        return result.wait()
    except CheckFailed as error:
        return error
