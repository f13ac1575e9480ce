import signal

import pytest
from onnx import parser

from colonformer_trt.engine import targets
from colonformer_trt.engine.builder import build_engine
from colonformer_trt.engine.cuda import Gpu
from colonformer_trt.engine.library import Unavailable

pytest.importorskip("tensorrt_rtx")

GRAPH = '<ir_version: 10, opset_import: ["": 19]> g (float[4] x) => (float[4] y) { y = Relu(x) }'


@pytest.fixture(autouse=True)
def only_rtx(monkeypatch):
    monkeypatch.setattr(targets, "installed_libraries", lambda: ["tensorrt_rtx"])
    monkeypatch.setattr(targets, "current_gpu", lambda: None)


def test_ctrl_c_inside_a_callback_stops_the_build(tmp_path, monkeypatch):
    graph, target = tmp_path / "model.onnx", targets.choose_target("sm86")
    graph.write_bytes(parser.parse_model(GRAPH).SerializeToString())
    # Python handles a signal in the next Python code to run, which is nearly always the logger.
    monkeypatch.setattr(
        type(target.library.logger), "log", lambda *_: signal.raise_signal(signal.SIGINT)
    )
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            build_engine(graph, tmp_path / "engine", target)
    finally:
        after = signal.signal(signal.SIGINT, before)
    assert after is signal.default_int_handler
    assert not (tmp_path / "engine").exists()


@pytest.mark.parametrize("gpu", [Gpu("V100", 70), Gpu("T4", 75), Gpu("Orin", 87), Gpu("H100", 90)])
def test_a_gpu_that_tensorrt_rtx_cannot_serve_is_named_before_any_build(gpu, monkeypatch):
    monkeypatch.setattr(targets, "current_gpu", lambda: gpu)
    with pytest.raises(Unavailable, match=rf"{gpu.name} \(sm\d+\) needs standard TensorRT"):
        targets.choose_target()
    assert targets.choose_target("sm86").capabilities == (86,)
