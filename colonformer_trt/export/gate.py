"""The parity gate as the last step of an export."""

from pathlib import Path

from colonformer_trt.core.bundle import Bundle
from colonformer_trt.core.errors import CheckFailed
from colonformer_trt.core.progress import note
from colonformer_trt.evaluation.gate.checkpoint import checkpoint_reference
from colonformer_trt.evaluation.gate.compare import run_gate
from colonformer_trt.evaluation.gate.frames import GateData
from colonformer_trt.evaluation.gate.report import write_report
from colonformer_trt.evaluation.gate.summary import headline
from colonformer_trt.model.checkpoint import Checkpoint


def gate_export(bundle: Bundle, checkpoint: Checkpoint, data: GateData, out: Path) -> Bundle:
    """Gate a bundle that is not yet published at `out`, and return it with the result recorded.

    Raises CheckFailed if it does not pass. The report goes beside `out`, where it outlasts that.
    """
    # An engine that was built for another GPU has not run here, and cannot.
    engine_runs = any(check.engine_sha256 for check in bundle.manifest.checks)
    reference = checkpoint_reference(checkpoint, bundle.manifest.contract)
    result = run_gate(bundle, reference, data, backend="tensorrt" if engine_runs else "onnxruntime")
    # A failure has a name of its own: an earlier bundle may still be there, with its report.
    report = Path(f"{out.resolve()}.gate{'' if result.passed else '-failed'}.html")
    write_report(result, report)
    for problem in data.problems:
        note(problem)
    if not result.passed:
        raise CheckFailed(f"{headline(result)}\nNo bundle was written. See {report}")
    note(f"{headline(result)} Report: {report}")
    return bundle.record(result.check)
