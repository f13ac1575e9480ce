"""Small matters of wording that messages, manifests and reports share."""


def storable(text: str) -> str:
    """JSON, OpenCV and matplotlib cannot take the bytes of a file name that is not Unicode."""
    return text.encode(errors="replace").decode()


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
