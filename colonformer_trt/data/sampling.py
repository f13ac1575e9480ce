"""Taking a few frames to stand for many."""


def evenly(most: int, total: int) -> list[int]:
    """The middle positions of `most` equal stretches, or every position if there are fewer."""
    count = min(most, total)
    return [(2 * index + 1) * total // (2 * count) for index in range(count)]
