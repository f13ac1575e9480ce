"""A bundle on disk: opening it checks every file against the manifest."""

import hashlib
import shlex
from codecs import BOM_UTF8
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace

from colonformer_trt.core.errors import CheckFailed, InputError, name_some
from colonformer_trt.core.files import atomic_file, check_writable, pretty_json, sha256
from colonformer_trt.core.manifest import (
    FORMAT_VERSION,
    Check,
    Contract,
    Manifest,
    Tensor,
    barring_checks,
)

MANIFEST = "manifest.json"
GRAPH = "model.onnx"
ENGINE = "engine.plan"
KNOWN_FRAME = "known_frame.bin"
KNOWN_LOGITS = "known_logits.bin"
KNOWN_THUMBNAIL = "known_thumbnail.bin"

_BLANK_DIGEST = "0" * 64
_EXPORT_AGAIN = "Copy the bundle again, or make it again with ctrt-export."


class _Trained(msgspec.Struct):
    trained: bool


class _Versioned(msgspec.Struct):
    format_version: Annotated[int, msgspec.Meta(ge=1)]


class _Safety(msgspec.Struct):
    """Left out, these would default to "trained, and never barred"."""

    weights: _Trained
    checks: list[object]


def known_files(contract: Contract) -> dict[str, Tensor]:
    """The files of the known answer, and what each holds."""
    files = {KNOWN_FRAME: contract.input, KNOWN_LOGITS: contract.outputs[1]}
    return files | ({KNOWN_THUMBNAIL: contract.outputs[4]} if contract.has_thumbnail else {})


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: Path | str, *, check_engine: bool = True) -> "Bundle":
        """Read a bundle. `check_engine=False` is for callers about to replace the engine."""
        bundle = cls(Path(path), read_manifest(Path(path)))
        known = known_files(bundle.manifest.contract)
        needed = {GRAPH, *known} | ({ENGINE} if bundle.manifest.engine else set())
        if bundle.manifest.files.keys() != needed:
            raise InputError(
                f"{bundle.path / MANIFEST} is damaged (its hashes are not those of a bundle's "
                f"files). {_EXPORT_AGAIN}"
            )
        for name, digest in bundle.manifest.files.items():
            if name == ENGINE and not check_engine:
                continue
            file = bundle.path / name
            cure = f"Run: {bundle.build_command}" if name == ENGINE else _EXPORT_AGAIN
            if not file.is_file():
                raise InputError(f"{file} is missing. {cure}")
            if sha256(file) != digest:
                raise InputError(f"{file} was edited or cut short: its hash differs. {cure}")
        for name, tensor in known.items():
            if (file := bundle.path / name).stat().st_size != tensor.nbytes:
                raise InputError(
                    f"{file} does not have the size that the manifest implies. {_EXPORT_AGAIN}"
                )
        return bundle

    @classmethod
    def write(cls, path: Path, manifest: Manifest) -> "Bundle":
        """Seal `manifest` with its own hash, and store it in the folder `path`."""
        blank = _manifest_text(replace(manifest, manifest_sha256=_BLANK_DIGEST))
        sealed = replace(manifest, manifest_sha256=hashlib.sha256(blank).hexdigest())
        with atomic_file(path / MANIFEST) as partial:
            partial.write_bytes(_manifest_text(sealed))
        return cls(path, sealed)

    def record(self, check: Check) -> "Bundle":
        """Add a check's result. Earlier ones always stay."""
        return self.write(self.path, replace(self.manifest, checks=(*self.manifest.checks, check)))

    def refuse_if_barred(self) -> None:
        for check in barring_checks(self.manifest.checks):
            where = ", on a GPU that runs its engine" if check.engine_sha256 else ""
            raise CheckFailed(
                f"{self.path} failed the parity gate on {check.data}, so its masks cannot be "
                "trusted. Export it again with --overwrite, or pass ctrt-verify with the same "
                f"--data, --every and --reference{where}."
            )

    @property
    def engine_has_run(self) -> bool:
        """Checks of an engine that has been replaced say nothing of this one."""
        ran = {check.engine_sha256 for check in self.manifest.checks if check.engine_sha256}
        return self.manifest.files.get(ENGINE) in ran

    @property
    def build_command(self) -> str:
        return shlex.join(["ctrt-build", str(self.path)])


def _manifest_text(manifest: Manifest) -> bytes:
    """A version 1 bundle must gain no field when a check or an engine is added to it."""
    fields = msgspec.to_builtins(manifest)
    if not manifest.contract.frame.interlaced:
        del fields["contract"]["frame"]["interlaced"]
    return pretty_json(fields)


def check_replaceable(path: Path) -> None:
    """Refuse to put a bundle where it would destroy anything but another bundle."""
    check_writable(path.resolve())
    if not path.exists():
        return
    if not path.is_dir():
        raise InputError(f"{path} is a file. Give --out a folder.")
    names = {entry.name for entry in path.iterdir() if not _is_leftover(entry.name)}
    foreign = names - {MANIFEST, GRAPH, ENGINE, KNOWN_FRAME, KNOWN_LOGITS, KNOWN_THUMBNAIL}
    if not foreign and KNOWN_LOGITS not in names:
        foreign = names  # another tool's model.onnx or manifest.json
    if foreign:
        raise InputError(
            f"{path} holds files that are not a bundle's ({name_some(sorted(foreign))}). "
            "Move them, or choose another --out."
        )
    if path.resolve() == Path.cwd():
        raise InputError("A bundle cannot replace the current folder. Choose another --out.")


def _is_leftover(name: str) -> bool:
    unfinished = name.startswith(".") and name.endswith(".partial")
    return unfinished or name in (".DS_Store", "Thumbs.db")


def read_manifest(folder: Path) -> Manifest:
    file = folder / MANIFEST
    if not file.is_file():
        raise InputError(f"{folder} is not a bundle: it has no {MANIFEST}. ctrt-export makes one.")
    text = file.read_bytes()
    body = text.removeprefix(BOM_UTF8)  # an editor's mark, which the hash then shows as an edit
    try:
        version = msgspec.json.decode(body, type=_Versioned).format_version
        if version > FORMAT_VERSION:
            raise InputError(
                f"{file} has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade colonformer-trt, or export again with this release."
            )
        msgspec.json.decode(body, type=_Safety)
        manifest = msgspec.json.decode(body, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{file} is damaged ({error}). {_EXPORT_AGAIN}") from None
    blank = text.replace(manifest.manifest_sha256.encode(), _BLANK_DIGEST.encode(), 1)
    if hashlib.sha256(blank).hexdigest() != manifest.manifest_sha256:
        raise InputError(f"{file} was edited: its hash differs. {_EXPORT_AGAIN}")
    return manifest
