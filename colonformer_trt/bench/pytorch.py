"""The plain network, as a user would run it in PyTorch or export it."""

import importlib.util
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from colonformer_trt.bench.baselines import stock_tensors
from colonformer_trt.bench.cases import Case
from colonformer_trt.core.manifest import Contract, Precision
from colonformer_trt.export.trace import OPSET, quiet_exporter
from colonformer_trt.model.refinement import AxialPass


class _Prediction(nn.Module):
    """FP32 in and out. The small last map is all that is kept, as in a bundle."""

    def __init__(
        self, network: nn.Module, precision: Precision, layout: torch.memory_format
    ) -> None:
        super().__init__()
        self.dtype = torch.float16 if precision == "fp16" else torch.float32
        self.layout = layout
        self.network = network.requires_grad_(False)
        self.to(dtype=self.dtype, memory_format=layout)  # type: ignore[call-overload]
        self.eval()
        if precision == "fp16":  # axial attention sums in FP32, and gives FP32
            for module in self.network.modules():
                if isinstance(module, AxialPass):
                    module.register_forward_hook(_to_half)

    def forward(self, image: Tensor) -> Tensor:
        return self.network(image.to(self.dtype, memory_format=self.layout))[-1].float()


def _to_half(_module: nn.Module, _inputs: object, output: Tensor) -> Tensor:
    return output.half()


def export_stock(network: nn.Module, contract: Contract, precision: Precision, path: Path) -> None:
    """torch.onnx.export with its own optimiser, then onnxsim if it is installed."""
    image, logits = stock_tensors(contract)
    with quiet_exporter():
        program = torch.onnx.export(
            _Prediction(network, precision, torch.preserve_format),
            (torch.zeros(image.shape),),
            input_names=[image.name],
            output_names=[logits.name],
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    if importlib.util.find_spec("onnxsim"):
        import onnxsim

        model = onnxsim.simplify(model)[0]
    onnx.save(model, path)


class TorchNetwork:
    """Channels-last, except for FP32 on a GPU, which keeps PyTorch's defaults."""

    def __init__(self, case: Case) -> None:
        compiled, device = case.route == "compile", "cuda" if case.on_gpu else "cpu"
        untuned = case.on_gpu and case.precision == "fp32"
        torch.backends.cudnn.benchmark = True
        layout = torch.contiguous_format if untuned else torch.channels_last
        model = _Prediction(case.load_checkpoint().network, case.precision, layout).to(device)
        settings = (
            [case.precision.upper()] if untuned else [case.precision.upper(), "channels-last"]
        )
        self._model = model.forward
        self._no_gradients = torch.no_grad if compiled else torch.inference_mode
        if compiled:
            from torch._inductor import config

            config.freezing = True  # folds BatchNorm and packs the weights
            mode = "reduce-overhead" if case.on_gpu else "default"
            self._model = torch.compile(model, mode=mode, dynamic=False)
            settings += ["frozen", f"{mode} mode"]
        self._host = torch.zeros(stock_tensors(case.contract)[0].shape, pin_memory=case.on_gpu)
        self._image = self._host.to(device)  # on the CPU, the same tensor
        self.input = self._host.numpy()
        how = "torch.compile in PyTorch" if compiled else "eager PyTorch"
        self.description = f"{how} {torch.__version__}, {', '.join(settings)}"

    def upload(self) -> None:
        if self._image is not self._host:
            self._image.copy_(self._host, non_blocking=True)

    def launch(self) -> None:
        with self._no_gradients():
            self._logits = self._model(self._image)

    def download(self) -> NDArray[np.float32]:
        return self._logits.cpu().numpy()
