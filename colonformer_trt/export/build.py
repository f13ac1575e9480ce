"""Adding an engine to a bundle. This runs on the device, without torch."""

import shutil
import tempfile
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from colonformer_trt.core.bundle import (
    ENGINE,
    GRAPH,
    Bundle,
    known_files,
    read_manifest,
)
from colonformer_trt.core.errors import CheckFailed, InputError
from colonformer_trt.core.files import atomic_file, sha256
from colonformer_trt.core.manifest import Check, Manifest
from colonformer_trt.core.progress import progress
from colonformer_trt.engine.builder import build_engine
from colonformer_trt.engine.library import Unavailable
from colonformer_trt.engine.targets import Target, choose_target
from colonformer_trt.runtime.known_answer import run_known_answer
from colonformer_trt.runtime.tensorrt_backend import TensorRTBackend


def build(bundle: Path | str, target: str | None = None) -> Bundle:
    """Build a bundle's engine, and test it if it is for the GPU at hand.

    It needs no torch. Any earlier engine stays unless this succeeds.

    Args:
        bundle: The bundle's folder.
        target: A compute capability such as "sm86". The default is this machine's GPU or, with
            none, every RTX GPU from Ampere on.
    """
    old = Bundle.open(bundle, check_engine=False)
    chosen = require_target(target)
    with tempfile.TemporaryDirectory() as folder:
        trial = Bundle(Path(folder), replace(_without_engine(old.manifest), checks=()))
        for name in (GRAPH, *known_files(old.manifest.contract)):
            shutil.copyfile(old.path / name, trial.path / name)
        built = add_engine(trial, chosen, old.path).manifest
        with atomic_file(old.path / ENGINE) as partial:
            shutil.copyfile(trial.path / ENGINE, partial)
            # A build is long enough for another command to have written to the bundle.
            current = _without_engine(read_manifest(old.path))
            if current.files != trial.manifest.files:
                raise InputError(f"{old.path} changed while its engine was built. Run it again.")
            # Two files change. Stopped between them, the bundle is valid and has no engine.
            Bundle.write(old.path, current)
    return Bundle.write(old.path, replace(built, checks=current.checks + built.checks))


def require_target(target: str | None) -> Target:
    try:
        return choose_target(target)
    except Unavailable as error:
        raise InputError(
            f"No engine can be built here{f' for {target}' if target else ''}: {error}.\n"
            "Export with --no-engine, and run ctrt-build on the device, with TensorRT installed."
        ) from None


def add_engine(bundle: Bundle, target: Target, destination: Path) -> Bundle:
    """Build into a draft of the bundle that will be published at `destination`."""
    build_engine(bundle.path / GRAPH, bundle.path / ENGINE, target)
    files = bundle.manifest.files | {ENGINE: sha256(bundle.path / ENGINE)}
    bundle = Bundle.write(bundle.path, replace(bundle.manifest, engine=target.info, files=files))
    return bundle.record(_test_engine(bundle, destination)) if target.gpu else bundle


def _test_engine(bundle: Bundle, destination: Path) -> Check:
    cure = (
        f"The new engine for {destination} was not kept. Try another TensorRT version, batch 1, "
        "or a higher precision."
    )
    with progress("Testing the engine"), closing(TensorRTBackend(bundle, cure)) as backend:
        answer = run_known_answer(backend, bundle)
    if answer.fault:
        raise CheckFailed(
            f"The engine from {backend.description} is wrong: {answer.fault}.\n{cure}"
        )
    return Check(
        name="Engine against the known answer",
        passed=True,
        backend=backend.name,
        hardware=backend.hardware,
        simulated=False,
        data="synthetic",
        frames=bundle.manifest.contract.batch,
        measured={"logit_error": answer.logit_error},
        limits={"logit_error": answer.tolerance},
        engine_sha256=bundle.manifest.files[ENGINE],
    )


def _without_engine(manifest: Manifest) -> Manifest:
    return replace(
        manifest,
        engine=None,
        files={name: digest for name, digest in manifest.files.items() if name != ENGINE},
    )
