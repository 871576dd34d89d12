"""A queue of frames, spread over the cores of one or more devices."""

import _thread
import collections
import contextlib
import functools
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field
from typing import Any

from .errors import InvalidError
from .turns import Ticket, Turns
from .waiting import AwaitedFuture, Condition


@dataclass(eq=False)
class _Device:
    number: int
    turns: Turns
    waiting: collections.deque[Frame]
    active: set[Frame] = field(default_factory=set)
    given: int = 0

    @property
    def most_active(self) -> int:
        """A frame on each core, one made ready for each, and one whose results are being worked on."""
        return 2 * self.turns.cores + 1


@dataclass(eq=False)
class Frame:
    """`work` is called on a thread of its own, with the number of a device and a ticket for that device."""

    work: Callable[[int, Ticket], Any]
    ticket: Ticket
    future: Future
    device: _Device | None = None
    ended: bool = False


class FrameQueue:
    """Each frame runs `jobs` jobs on one device. An idle queue has no threads.

    A frame goes to whichever device first has room. Simulators have no clock in common but the host's,
    which must not show in their cycles; so if all devices are simulated, frames are dealt out in advance.
    """

    def __init__(self, devices: Sequence[Turns], jobs: int) -> None:
        self._jobs, self._dealt = jobs, all(turns.simulated for turns in devices)
        common: collections.deque[Frame] = collections.deque()
        self._devices = [
            _Device(number, turns, collections.deque() if self._dealt else common)
            for number, turns in enumerate(devices)
        ]
        self._changed = Condition()
        # A frame gives up its place before its future is set, since a callback may wait for other frames.
        self._unended: set[Frame] = set()
        self._unset: set[Frame] = set()
        self._closed = False

    def put(self, work: Callable[[int, Ticket], Any]) -> Frame:
        with self._changed:
            if self._closed:
                raise InvalidError("the program or its context is closed")
            device, ticket = (
                min(self._devices, key=lambda each: each.given / each.turns.cores),
                Ticket(self._jobs),
            )
            frame = Frame(work, ticket, AwaitedFuture(functools.partial(device.turns.await_, ticket)))
            try:
                self._unset.add(frame)
                self._unended.add(frame)
                device.given += 1
                device.waiting.append(frame)
                if self._dealt:
                    frame.device = device
                    device.turns.join(ticket, awaited=False)
                self._admit()
            except BaseException:
                self._cancel([frame])
                raise
        return frame

    def wait_for_room(self) -> None:
        """Until a further frame could be begun at once. It awaits no frame in particular."""
        with self._changed:
            self._changed.wait_for(
                lambda: len(self._unended) < sum(each.most_active for each in self._devices)
            )

    def abandon(self, frames: Collection[Frame]) -> None:
        """Cancels the frames, and returns when none of them runs."""
        self._cancel(frames)
        _wait(frames)

    def close(self, *, abandon: bool) -> None:
        """Takes no more frames, and finishes or abandons those that it has. Ctrl-C abandons them."""
        with self._changed:
            self._closed, frames = True, list(self._unset)
        try:
            if not abandon:
                _wait(frames)
        finally:
            self.abandon(frames)

    def _cancel(self, frames: Collection[Frame]) -> None:
        for frame in frames:
            frame.future.cancel()
        with self._changed:
            for frame in frames:
                if not self._dropped(frame) and frame.device is not None:
                    frame.device.turns.cancel(frame.ticket)
            self._admit()

    def _admit(self) -> None:
        while ready := [
            each for each in self._devices if each.waiting and len(each.active) < each.most_active
        ]:
            device = min(ready, key=lambda each: len(each.active) / each.turns.cores)
            if self._dropped(frame := device.waiting.popleft()):
                continue
            if frame.device is None:
                frame.device = device
                device.turns.join(frame.ticket, awaited=True)
            device.active.add(frame)
            # `Thread.start` waits for a handshake, which costs time and which Ctrl-C can leave stuck.
            _thread.start_new_thread(self._run, (frame, device))

    def _run(self, frame: Frame, device: _Device) -> None:
        with self._changed:
            if frame.ended or not frame.future.set_running_or_notify_cancel():
                self._unset.discard(frame)
                self._end(frame)
                self._admit()
                return
        try:
            settle = functools.partial(frame.future.set_result, frame.work(device.number, frame.ticket))
        except BaseException as error:
            settle = functools.partial(frame.future.set_exception, error)
        with self._changed:
            self._end(frame)
            self._admit()
        settle()
        with self._changed:
            self._unset.remove(frame)

    def _dropped(self, frame: Frame) -> bool:
        """Ends a frame that has been cancelled, and tells whether it has ended."""
        if not frame.ended and frame.future.cancelled():
            self._end(frame)
            self._unset.discard(frame)
            frame.future.set_running_or_notify_cancel()
        return frame.ended

    def _end(self, frame: Frame) -> None:
        if frame.device is not None:
            frame.device.turns.leave(frame.ticket)
            frame.device.active.discard(frame)
        frame.ended = True
        self._unended.discard(frame)
        self._changed.notify_all()


def _wait(frames: Collection[Frame]) -> None:
    for frame in frames:
        with contextlib.suppress(CancelledError):
            frame.future.exception()
