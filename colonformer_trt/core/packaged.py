"""The weights and settings that come with the package."""

from pathlib import Path
from typing import Literal

from colonformer_trt.core.errors import InputError

DEFAULT_MODEL = "D"

_ROOT = Path(__file__).parents[1]
_FOLDERS = {"recipe": "recipes", "experiment": "recipes/experiments", "profile": "profiles"}


def packaged_weights(variant: str) -> Path | None:
    path = _ROOT / "weights" / f"{variant.upper()}.safetensors"
    return path if variant.isalpha() and path.is_file() else None


def settings_file(kind: Literal["recipe", "experiment", "profile"], given: Path | str) -> Path:
    """A file of the user's, or the installed one that a bare name stands for."""
    path = Path(given)
    if path.is_file() or path.suffix or len(path.parts) > 1:
        return path
    installed = {file.stem: file for file in sorted((_ROOT / _FOLDERS[kind]).glob("*.toml"))}
    if found := installed.get(path.name.lower()):
        return found
    raise InputError(f"There is no {kind} {given}. Give a file, or one of {', '.join(installed)}.")
