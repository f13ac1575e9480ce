"""Reading files on other threads, a bounded distance ahead of their use."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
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
