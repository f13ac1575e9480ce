"""The baselines' parts that need no torch: OpenCV on the host, and a stock export's runtimes."""

from pathlib import Path

import cv2
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from colonformer_trt.core.frames import Box, FrameFormat, Size
from colonformer_trt.core.manifest import Contract, Tensor
from colonformer_trt.core.variants import WeightsInfo
from colonformer_trt.data.pixels import resize_view
from colonformer_trt.engine.cuda import checked, driver
from colonformer_trt.engine.library import Library
from colonformer_trt.runtime.result import Detection, sigmoid
from colonformer_trt.runtime.tensorrt_backend import EngineBackend


class Processing:
    """Written for speed. It resizes first: cvtColor is no faster, and knows only BT.601."""

    def __init__(
        self, frame: FrameFormat, size: Size, weights: WeightsInfo, logit_threshold: float
    ) -> None:
        self._frame, self._size, self._threshold = frame, size, logit_threshold
        self._scaling = [
            (1 / (255 * std), -mean / std)
            for mean, std in zip(weights.mean, weights.std, strict=True)
        ]
        self._large = np.empty((frame.view.height, frame.view.width), np.float32)

    def scale_into(self, frame: NDArray[np.uint8], image: NDArray[np.float32]) -> None:
        """Write the network's 3×H×W input."""
        layout = "rgb" if self._frame.color else self._frame.pixel_format
        small = resize_view(frame, self._frame, self._size)
        planes = dict(zip(layout, cv2.split(small), strict=True))
        for name, target, (scale, shift) in zip("rgb", image, self._scaling, strict=True):
            cv2.addWeighted(planes[name], scale, planes[name], 0, shift, target, cv2.CV_32F)

    def mask(self, logits: NDArray[np.float32]) -> NDArray[np.bool_]:
        frame = self._frame
        cv2.resize(logits, (frame.view.width, frame.view.height), self._large)
        if not frame.crop:
            return self._large >= self._threshold
        mask = np.zeros((frame.size.height, frame.size.width), np.bool_)
        np.greater_equal(self._large, self._threshold, out=mask[frame.view.slices])
        return mask

    def regions(self, logits: NDArray[np.float32]) -> list[Detection]:
        """As `Result.detections`. Only the view is labelled, and a peak is sought in its box."""
        view = self._frame.view
        cv2.resize(logits, (view.width, view.height), self._large)
        mask = (self._large >= self._threshold).view(np.uint8)
        _, labels, stats, _ = cv2.connectedComponentsWithStats(mask)
        found = []
        for label, (x, y, width, height, area) in enumerate(stats.tolist()[1:], 1):
            box = Box(x, y, width, height).slices
            peak = cv2.minMaxLoc(self._large[box], (labels[box] == label).view(np.uint8))[1]
            placed = Box(view.x + x, view.y + y, width, height)
            found.append(Detection(placed, area, float(sigmoid(peak))))
        return sorted(found, key=lambda detection: -detection.area)


def stock_tensors(contract: Contract) -> tuple[Tensor, Tensor]:
    """The scaled picture that goes in, and the logits that come out."""
    size = contract.network_size
    image = Tensor("image", "float32", (contract.batch, 3, size.height, size.width))
    return image, replace(contract.outputs[1], name="logits")


class StockSession:
    """ONNX Runtime with its defaults: every optimisation, every core, and spinning threads."""

    def __init__(self, graph: Path, contract: Contract) -> None:
        import onnxruntime

        self._session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
        image = stock_tensors(contract)[0]
        self.input = np.zeros(image.shape, np.float32)
        self._feed = {image.name: self.input}
        self.description = f"a stock export in ONNX Runtime {onnxruntime.__version__}"

    def upload(self) -> None:
        """The session reads `input` itself."""

    def launch(self) -> None:
        (self._logits,) = self._session.run(None, self._feed)

    def download(self) -> NDArray[np.float32]:
        return self._logits


class StockEngine:
    """Pinned buffers and a CUDA graph, from the code that runs our own engines."""

    def __init__(self, plan: Path, library: Library, contract: Contract) -> None:
        image, logits = stock_tensors(contract)
        stock = replace(contract, input=image, outputs=(logits,))
        self._engine = EngineBackend(plan, library, stock, "It is the stock export's engine.")
        self._cu, self._stream = driver(), driver().CUstream(0)
        self.input, self._logits = map(self._engine.pinned_array, (image, logits))
        self.description = f"a stock FP16 export in {library}, in a CUDA graph"

    def upload(self) -> None:
        host, device = self.input, self._engine.input_address
        checked(self._cu.cuMemcpyHtoDAsync(device, host.ctypes.data, host.nbytes, self._stream))

    def launch(self) -> None:
        self._engine.launch(self._stream)

    def download(self) -> NDArray[np.float32]:
        host, device = self._logits, self._engine.output_addresses[0]
        checked(self._cu.cuMemcpyDtoHAsync(host.ctypes.data, device, host.nbytes, self._stream))
        checked(self._cu.cuStreamSynchronize(self._stream))
        return self._logits
