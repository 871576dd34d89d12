"""Both ends of the serial link, on a line that damages, drops, repeats and invents bytes."""

import random
import types

import pytest
from amaranth.sim import Simulator

from opendpu.devices import link
from opendpu.errors import DeviceError
from opendpu_boards import protocol
from opendpu_boards.protocol import CRC_BYTES, REPLY, REQUEST, SEQUENCES, Operation
from opendpu_boards.soc.deframer import Deframer

from .mutation import damaged

MEMORY = Operation(0)
MEMORY_BYTES = 40_000


def requests_in(line):
    """What a deframer must pass on: each piece between zeros whose CRC is right."""
    for rest in line.split(b"\0")[:-1]:
        decoded = b""
        while rest:
            code, block, rest = rest[0], rest[1 : rest[0]], rest[rest[0] :]
            decoded += block + b"\0" * (code <= protocol.LONGEST_RUN and bool(rest))
        if len(decoded) >= CRC_BYTES and protocol.crc(decoded[:-CRC_BYTES]) == decoded[-CRC_BYTES:]:
            yield decoded[:-CRC_BYTES]


def on_a_bad_line(dice, content, earlier):
    """`earlier` are the pieces before it, of which one may come again."""
    noise = dice.randbytes(dice.choice((1, 9, 300)))
    start = content[: dice.randrange(len(content))]
    return dice.choice(
        (
            b"",
            damaged(dice, content),
            start,
            start + content,
            content * 2,
            noise + content,
            dice.choice(earlier) + content,
        )
    )


class Port:
    """A board as `protocol` describes it, behind such a line. Time passes only while the host reads."""

    port = "a mock"

    def __init__(self, dice, share):
        self.memory, self.now = bytearray(MEMORY_BYTES), 0.0
        self._dice, self._share = dice, share
        self._writes, self._replies, self._history = dice.randrange(SEQUENCES), bytearray(), ([], [])

    @property
    def in_waiting(self):
        return self._dice.randint(0, len(self._replies))

    def read(self, count):
        self.now += 1e-5 if self._replies else link.READ_SECONDS
        data, self._replies = bytes(self._replies[:count]), self._replies[count:]
        return data

    def write(self, frame):
        for request in requests_in(self._carried(frame, self._history[0])):
            self._replies += self._carried(self.answer(request), self._history[1])

    def answer(self, request):
        operation, sequence, count, address, tag = REQUEST.unpack_from(request)
        data = b"" if operation & Operation.WRITE else bytes(self.memory[address : address + count])
        if operation & Operation.WRITE and sequence == self._writes:
            self.memory[address : address + count] = request[REQUEST.size :]
            self._writes = (self._writes + 1) % SEQUENCES
        head = REPLY.pack(tag, self._writes)
        return head + (b"" if operation & Operation.MUTED else data) + protocol.crc(head + data)

    def _carried(self, content, history):
        history[:] = [*history[-8:], content]
        return on_a_bad_line(self._dice, content, history) if self._dice.random() < self._share else content


class Impostor(Port):
    """Its replies have the right tag and CRC, and any count of writes and any length."""

    def answer(self, request):
        reply = REQUEST.unpack_from(request)[-1] + damaged(self._dice, super().answer(request)[4:-CRC_BYTES])
        return reply + protocol.crc(reply)


@pytest.fixture
def connect(monkeypatch):
    def run(port, dice):
        monkeypatch.setattr(link, "time", types.SimpleNamespace(monotonic=lambda: port.now))
        monkeypatch.setattr(link, "secrets", types.SimpleNamespace(randbits=dice.getrandbits))
        return link.Link(port, timeout=10)

    return run


def transfers(dice, host):
    """Gives what memory must hold, and what was read with what should have been."""
    expected, reads = bytearray(MEMORY_BYTES), []
    for _ in range(25):
        count = dice.choice((0, 1, 4, 254, 1000, 1001, 5000, 20_000))
        at, action = dice.randrange(MEMORY_BYTES - count), dice.random()
        if action < 0.5:
            expected[at : at + count] = data = dice.choice((dice.randbytes(count), bytes(count)))
            host.write(MEMORY, at, data)
        elif action < 0.9:
            reads.append((host.read(MEMORY, at, count), bytes(expected[at : at + count])))
        else:
            assert host.differing(at, bytes(each ^ 1 for each in expected[at : at + count + 1]))
    host.flush()
    return expected, reads


SEEDS = [pytest.param(range(12), id="few"), pytest.param(range(12, 200), id="many", marks=pytest.mark.slow)]


@pytest.mark.parametrize("seeds", SEEDS)
def test_the_host_moves_the_right_bytes_over_a_bad_line(seeds, connect):
    resent = 0
    for seed in seeds:
        dice = random.Random(seed)
        host = connect(port := Port(dice, dice.choice((0.05, 0.2))), dice)
        expected, reads = transfers(dice, host)
        assert port.memory == expected and all(got == wanted for got, wanted in reads), seed
        assert len(host._received) < 2 * protocol.BUFFER_BYTES, seed
        resent += host.resent
    assert resent > len(seeds)


@pytest.mark.parametrize("seeds", SEEDS)
def test_the_host_gives_up_on_a_board_that_talks_nonsense(seeds, connect):
    for seed in seeds:
        dice = random.Random(seed)
        port = Impostor(dice, 0.1)
        with pytest.raises(DeviceError, match=r"was reset|has not answered"):
            host = connect(port, dice)
            for _ in range(20):
                transfers(dice, host)


def test_the_host_gives_up_on_endless_noise(connect):
    port = Port(dice := random.Random(0), 0)

    def read(count):
        port.now += 0.01
        return dice.randbytes(3000)

    port.read = read
    with pytest.raises(link.LinkTimeoutError):
        connect(port, dice)
    assert port.now < 10.1


@pytest.mark.parametrize(
    "seeds", [range(1), pytest.param(range(1, 6), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_the_board_passes_on_only_the_frames_that_are_whole(seeds):
    for seed in seeds:
        dice, frames, line = random.Random(seed), [], b""
        for length in (*dice.choices((1, 2, 12, 13), k=30), 254, protocol.BUFFER_BYTES, 12):
            frames.append(protocol.frame(bytes(dice.choices((0, 1, 255, 7), k=length))))
            line += (
                on_a_bad_line(dice, frames[-1], frames) if length < 20 and dice.random() < 0.6 else frames[-1]
            )
        line += protocol.frame(b"the last")
        expected = [
            each + protocol.crc(each) for each in requests_in(line) if len(each) < protocol.BUFFER_BYTES
        ]
        assert deframed(line, dice) == expected and expected[-1].startswith(b"the last"), seed


def deframed(line, dice):
    deframer, found = Deframer(), [b""]

    async def send(context):
        for byte in line:
            context.set(deframer.i.p, byte)
            context.set(deframer.i.valid, 1)
            await context.tick()
            context.set(deframer.i.valid, 0)
            await context.tick().repeat(5)
        await context.tick().repeat(400)

    async def receive(context):
        while True:
            context.set(deframer.o.ready, ready := dice.random() < 0.8)
            *_, valid, entry = await context.tick().sample(deframer.o.valid, deframer.o.p)
            if valid and ready:
                found[-1:] = [found[-1], b""] if entry.end else [found[-1] + bytes([entry.byte])]

    simulator = Simulator(deframer)
    simulator.add_clock(1e-8)
    simulator.add_testbench(send)
    simulator.add_testbench(receive, background=True)
    simulator.run()
    return found[:-1]
