"""Text for messages, manifests and reports."""

import unicodedata


def storable(text: str) -> str:
    """JSON, OpenCV and matplotlib cannot take the bytes of a file name that is not Unicode."""
    return text.encode(errors="replace").decode()


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def folded(name: str) -> str:
    """Alike on every system: macOS decomposes accents, and Windows ignores case."""
    return unicodedata.normalize("NFC", name).casefold()
