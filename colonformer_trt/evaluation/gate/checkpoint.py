"""A checkpoint as the reference. This is the gate's only module that needs torch."""

from pathlib import Path

from colonformer_trt.core.manifest import Contract, make_contract
from colonformer_trt.evaluation.gate.models import Reference, require_trained
from colonformer_trt.model.checkpoint import Checkpoint, load_checkpoint
from colonformer_trt.model.deploy.network import Deployed
from colonformer_trt.runtime.torch_backend import TorchBackend


def checkpoint_reference(source: Checkpoint | Path, contract: Contract) -> Reference:
    """The network as it was trained: FP32, no rewrite, and one frame at a time."""
    in_memory = isinstance(source, Checkpoint)
    checkpoint = source if isinstance(source, Checkpoint) else load_checkpoint(source)
    name = "the checkpoint" if in_memory else str(source)
    require_trained(checkpoint.info, name)
    frame = contract.frame if contract.fixed_frame else None
    single = make_contract(checkpoint.info, contract.network_size, frame, 1, contract.threshold)
    backend = TorchBackend(Deployed(checkpoint, single, rewrite=False), single)
    return Reference(backend, name, checkpoint.sha256, checkpoint.sha256)
