"""Locks that Ctrl-C cannot leave held, and a future that knows when it is waited for."""

import functools
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


def unwinding[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Ends the `contextmanager`s that Ctrl-C catches at the edge of their `with` within the function.

    Such a one keeps what it holds for as long as the traceback lives, which at a prompt is for ever.
    """

    @functools.wraps(function)
    def unwound(*arguments: P.args, **options: P.kwargs) -> T:
        try:
            return function(*arguments, **options)
        except KeyboardInterrupt as interrupt:
            traceback.clear_frames(interrupt.__traceback__)
            raise

    return unwound


class Lock:
    """Reentrant, and for `with` only.

    Python 3.14 handles a signal between a built-in `__enter__` and its block, which leaves a standard lock
    held. It handles none as a Python function returns, but does as one begins.
    """

    def __init__(self) -> None:
        self._own: Any = threading.RLock()

    def __enter__(self) -> None:
        taken: list[bool] = []
        try:
            taken.extend(map(self._own.acquire, [True]))  # one step, so that the list tells the truth
        except BaseException:
            if taken:
                self._own.release()
            raise

    __exit__: Any = property(lambda self: self._own.__exit__)


class Condition(Lock, threading.Condition):  # type: ignore[misc]
    def __init__(self) -> None:
        Lock.__init__(self)
        threading.Condition.__init__(self, self._own)

    def wait(self, timeout: float | None = None) -> bool:
        try:
            return super().wait(timeout)
        except KeyboardInterrupt:
            if not self._own._is_owned():
                self._own.acquire()
            raise


class _Waiters(list):
    """A future's `_waiters`, to which `concurrent.futures.wait` and `as_completed` append themselves."""

    def __init__(self, notify: Callable[[], None]) -> None:
        super().__init__()
        self._notify = notify

    def append(self, waiter: object) -> None:
        super().append(waiter)
        self._notify()


class AwaitedFuture[T](Future[T]):
    """Calls `notify` at every way of waiting for it, since a simulated clock runs only for those who wait."""

    def __init__(self, notify: Callable[[], None]) -> None:
        super().__init__()
        self._notify, self._waiters, self._condition = notify, _Waiters(notify), Condition()

    def result(self, timeout: float | None = None) -> T:
        self._notify()
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._notify()
        return super().exception(timeout)

    def done(self) -> bool:
        self._notify()
        return super().done()

    def running(self) -> bool:
        self._notify()
        return super().running()

    def add_done_callback(self, fn: Callable[[Future[T]], object]) -> None:
        self._notify()
        super().add_done_callback(fn)
