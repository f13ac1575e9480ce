"""The weights that come with the package."""

from pathlib import Path

DEMO_VARIANT = "XXS"


def packaged_weights(variant: str) -> Path | None:
    path = Path(__file__).parents[1] / "weights" / f"{variant.upper()}.safetensors"
    return path if variant.isalpha() and path.is_file() else None
