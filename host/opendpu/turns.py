"""Which thread's job gets which core of a device, and who watches for the interrupt."""

import contextlib
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass

from .errors import InvalidError
from .waiting import Condition


@dataclass(eq=False)
class Ticket:
    """A place in the line for `jobs` more jobs, which run one after another."""

    jobs: int
    core: int | None = None
    # The thread that asks for a core, or holds one.
    thread: int | None = None
    cancelled: bool = False


class Turns:
    """Gives each free core to the oldest ticket that asks for one.

    A `simulated` clock runs only when it is told to, and the host's speed must not show in it. So there
    tickets go strictly by age, one thread at a time sets up a core, and the clock stands still while a core
    is idle, unless no ticket wants that core and somebody awaits a result.
    """

    def __init__(self, cores: int, *, simulated: bool) -> None:
        self.cores, self.simulated = cores, simulated
        self.changed = Condition()
        # The cores whose jobs have started, and have not been seen to end. Change it under `changed`.
        self.running: set[int] = set()
        self._line: dict[Ticket, None] = {}
        self._awaited: set[Ticket] = set()
        self._holders: dict[int, Ticket] = {}
        self._watcher: int | None = None
        self._closed = False

    def join(self, ticket: Ticket, *, awaited: bool) -> None:
        """Whoever joins the line must `leave` it."""
        with self.changed:
            if ticket.jobs:
                self._line[ticket] = None
            if awaited:
                self.await_(ticket)

    def await_(self, ticket: Ticket) -> None:
        with self.changed:
            if ticket in self._line and ticket not in self._awaited:
                self._awaited.add(ticket)
                self.changed.notify_all()

    def cancel(self, ticket: Ticket) -> None:
        """Its thread gets a `CancelledError` in place of a core, or of its job's end."""
        with self.changed:
            ticket.cancelled = True
            self.changed.notify_all()

    def leave(self, ticket: Ticket) -> None:
        with self.changed:
            self._line.pop(ticket, None)
            self._awaited.discard(ticket)
            self.changed.notify_all()

    @contextlib.contextmanager
    def core(self, ticket: Ticket | None = None) -> Iterator[int]:
        """Holds a core for one of the ticket's jobs. A caller without a ticket joins the end of the line."""
        own = ticket or Ticket(1)
        try:
            with self.changed:
                if ticket is None:
                    self.join(own, awaited=True)
                own.thread = threading.get_ident()
                self.changed.wait_for(lambda: self._goes_on(own) and self._is_next(own))
                own.core = core = min(set(range(self.cores)) - self._holders.keys())
                self._holders[core], own.jobs = own, own.jobs - 1
                self.changed.notify_all()
            yield core
            # Also here, so that Ctrl-C within either release leaves the other.
            self._release(own, leaving=ticket is None)
        finally:
            self._release(own, leaving=ticket is None)

    def started(self, core: int) -> None:
        with self.changed:
            self.running.add(core)
            self.changed.notify_all()

    def watch(self, core: int) -> bool:
        """False once the core's job has ended. True if the caller is to watch all cores, until `unwatch`."""
        with self.changed:
            ticket = self._holders[core]
            self.changed.wait_for(
                lambda: core not in self.running or (self._goes_on(ticket) and self._clock_may_run())
            )
            if core in self.running:
                self._watcher = core
            return core in self.running

    def unwatch(self, core: int) -> None:
        with self.changed:
            if self._watcher == core:
                self._watcher = None
            self.changed.notify_all()

    def close(self) -> None:
        """Ends every job with an error, and returns when no other thread holds a core."""
        with self.changed:
            self._closed = True
            self.changed.notify_all()
            self.changed.wait_for(
                lambda: {each.thread for each in self._holders.values()} <= {threading.get_ident()}
            )

    def _release(self, ticket: Ticket, *, leaving: bool) -> None:
        with self.changed:
            self._holders = {core: each for core, each in self._holders.items() if each is not ticket}
            ticket.core = ticket.thread = None
            if leaving or not ticket.jobs:
                self.leave(ticket)
            self.changed.notify_all()

    def _goes_on(self, ticket: Ticket) -> bool:
        if ticket.cancelled:
            raise CancelledError
        if self._closed:
            raise InvalidError("the context is closed")
        return True

    def _next(self) -> Ticket | None:
        waiting = (each for each in self._line if each.core is None and (self.simulated or each.thread))
        return next(waiting, None) if len(self._holders) < self.cores else None

    def _at_rest(self) -> bool:
        return self._watcher is None and (not self.simulated or self.running == self._holders.keys())

    def _is_next(self, ticket: Ticket) -> bool:
        return self._next() is ticket and (not self.simulated or self._at_rest())

    def _clock_may_run(self) -> bool:
        needed = len(self._holders) == self.cores or (bool(self._awaited) and self._next() is None)
        return self._at_rest() and (not self.simulated or needed)
