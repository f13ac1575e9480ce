"""Passing frames between threads: all of them from a file, only the newest from a camera."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

T = TypeVar("T")

# Enough to ride out one slow frame; each waiting 4K frame takes 25 MB.
DEPTH = 4


class Channel(Generic[T]):
    """A bounded queue that either end can close. With `newest`, an item replaces any waiting."""

    def __init__(self, *, newest: bool = False) -> None:
        self.closed = False
        self._items: deque[T] = deque(maxlen=1 if newest else None)
        self._changed = threading.Condition()
        self._error: BaseException | None = None

    def put(self, item: T) -> bool:
        """Wait for room. False once the channel is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self.closed or len(self._items) < DEPTH)
            if not self.closed:
                self._items.append(item)
                self._changed.notify_all()
            return not self.closed

    def close(self, error: BaseException | None = None) -> None:
        """Readers get what is waiting, and then the error, if there is one."""
        with self._changed:
            self.closed, self._error = True, self._error or error
            self._changed.notify_all()

    def ready(self, timeout_s: float | None = 0) -> bool:
        """Whether an item, or the end, has come within the time."""
        with self._changed:
            return self._changed.wait_for(lambda: self.closed or bool(self._items), timeout_s)

    def __iter__(self) -> "Channel[T]":
        return self

    def __next__(self) -> T:
        with self._changed:
            self.ready(None)
            if self._items:
                self._changed.notify_all()
                return self._items.popleft()
        self.raise_error()
        raise StopIteration

    def raise_error(self) -> None:
        if self._error:
            raise self._error


@contextmanager
def produced(
    items: Iterable[T], *, newest: bool = False, patience_s: float | None = None
) -> Iterator[Channel[T]]:
    """Iterate over `items` on a thread. On leaving, wait `patience_s` for it to stop."""
    channel: Channel[T] = Channel(newest=newest)
    with _working(lambda: all(map(channel.put, items)), channel, patience_s):
        yield channel


@contextmanager
def consumed(
    consume: Callable[[Channel[T]], None], *, newest: bool = False
) -> Iterator[Callable[[T], None]]:
    """Run `consume` on a thread, and yield the function that feeds it. Its errors come here."""
    channel: Channel[T] = Channel(newest=newest)

    def feed(item: T) -> None:
        if not channel.put(item):
            channel.raise_error()

    with _working(lambda: consume(channel), channel):
        yield feed
    channel.raise_error()


@contextmanager
def _working(
    work: Callable[[], object], channel: Channel[T], patience_s: float | None = None
) -> Iterator[None]:
    def run() -> None:
        try:
            work()
        except BaseException as error:
            channel.close(error)
        channel.close()

    # A daemon, since nothing can interrupt a read from a camera that has hung.
    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        channel.close()
        thread.join(patience_s)
