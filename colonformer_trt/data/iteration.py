"""Going through many frames: in batches, read ahead on other threads, or as an even sample."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

MAX_THREADS = 8


def read_ahead(read: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map(read, items)`, in order. Decoders release the GIL, so threads overlap them."""
    threads = min(os.cpu_count() or 1, MAX_THREADS)
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(read, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def evenly(most: int, total: int) -> list[int]:
    """The middle positions of `most` equal stretches, or every position if there are fewer."""
    count = min(most, total)
    return [(2 * index + 1) * total // (2 * count) for index in range(count)]


def batched(items: Iterable[T], count: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, count)):
        yield batch
