"""A run's folder: what was asked for, the state to resume from, and the result."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import filelock
import msgspec
import safetensors.torch
from torch import Tensor

from colonformer_trt.core.errors import InputError, name_some
from colonformer_trt.core.files import atomic_file, write_json
from colonformer_trt.core.options import Record
from colonformer_trt.core.variants import RUN_CHECKPOINT, WeightsInfo
from colonformer_trt.data.images import list_visible
from colonformer_trt.model.checkpoint import read_tensors
from colonformer_trt.training.log import Epoch
from colonformer_trt.training.recipe import Recipe
from colonformer_trt.training.validation import Validation

SETTINGS = "run.json"
STATE = "resume.state"


class Settings(Record, frozen=True):
    """All that decides a run's result, and what it ran on."""

    recipe: Recipe
    weights: WeightsInfo
    processes: int
    data_sha256: str
    training_images: int
    validation_images: tuple[str, ...]
    hardware: str
    tools: dict[str, str]
    start: Validation | None = None  # the starting checkpoint's own scores
    validation_by_group: bool = False
    version: int = 1  # of the checkpoint format when the run began


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / RUN_CHECKPOINT

    @contextmanager
    def claim(self, resume: bool) -> Iterator[None]:
        """Hold the folder for one run, refusing any that has something to lose."""
        if self.path.is_file():
            raise InputError(f"{self.path} is a file. Give --out a folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        names = [entry.name for entry in list_visible(self.path)]
        if names and SETTINGS not in names:
            raise InputError(
                f"{self.path} holds files that are not a run's ({name_some(names)}). "
                "Choose another --out."
            )
        if names:
            self._read_settings()  # it may be another tool's run.json
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"A run is training in {self.path}. Choose another --out.") from None
        with lock:
            if not resume and self.model.exists():
                raise InputError(f"{self.path} holds a finished run. Choose another --out.")
            if not resume and (self.path / STATE).exists():
                raise InputError(
                    f"{self.path} holds an unfinished run. "
                    "Add --resume to continue it, or choose another --out."
                )
            for unfinished in self.path.glob(f".{STATE}.*.partial"):
                unfinished.unlink()
            yield

    def earlier_settings(self) -> Settings | None:
        """None unless the folder holds work: a run that failed at once is simply replaced."""
        if not (self.model.exists() or (self.path / STATE).exists()):
            return None
        return self._read_settings()

    def _read_settings(self) -> Settings:
        try:
            return msgspec.json.decode((self.path / SETTINGS).read_bytes(), type=Settings)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(
                f"{self.path / SETTINGS} is damaged, or not from ctrt-train ({error}). "
                "Choose another --out."
            ) from None

    def begin(self, settings: Settings) -> None:
        write_json(self.path / SETTINGS, settings)

    def save_state(self, tensors: Mapping[str, Tensor], history: list[Epoch]) -> None:
        stored = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
        content = safetensors.torch.save(stored, {"history": msgspec.json.encode(history).decode()})
        with atomic_file(self.path / STATE) as partial:
            partial.write_bytes(content)

    def load_state(self) -> tuple[dict[str, Tensor], list[Epoch]]:
        tensors, metadata = read_tensors(self.path / STATE)
        return tensors, msgspec.json.decode(metadata["history"], type=list[Epoch])

    def drop_state(self) -> None:
        (self.path / STATE).unlink(missing_ok=True)

    def check_same_run(self, earlier: Settings, recipe: Recipe, processes: int) -> None:
        before = msgspec.structs.asdict(earlier.recipe) | {"processes": earlier.processes}
        now = msgspec.structs.asdict(recipe) | {"processes": processes}
        changes = [
            f"{key} was {before[key]}, not {now[key]}" for key in now if now[key] != before[key]
        ]
        if changes:
            raise InputError(
                f"{self.path} holds a different run: {name_some(changes, 3)}. "
                "Give the same options as before, or choose another --out."
            )
