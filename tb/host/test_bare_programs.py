"""The RTL through its registers alone, in states that the driver and scheduled programs seldom reach."""

import contextlib
import random

import pytest

from opendpu.devices import open_device
from opendpu.devices.mishaps import Channel, Mishaps
from opendpu.register_access import Registers
from opendpu_hdl import isa, registers
from opendpu_hdl.registers import BASES, COUNTERS, PAGE_BYTES, REGISTERS, Control, Fault, Status
from tb import instructions
from tb.configs import CONFIGS
from tb.crowd import RESULT_BYTES, SOURCE_BYTES, crowd

CODE_BYTES = 16 * PAGE_BYTES
CORE_BYTES = CODE_BYTES + 2 * SOURCE_BYTES + RESULT_BYTES
MOST_CYCLES = 400_000
# For each core, the counters after the crowded program. No scheduler has a part in them.
COUNTS = {
    "tiny": [(68918, 1711, 4604, 16451, 51, 12100, 69936, 29128)],
    "blocks": [(71558, 1539, 2881, 16160, 17, 11578, 131640, 116512)],
    "two_cores": [
        (72054, 1711, 4805, 16420, 51, 12100, 69936, 29128),
        (72111, 1711, 4794, 16447, 60, 12100, 70008, 29128),
    ],
}


class Core:
    """With its own part of the memory: code, then what programs read, then what they write."""

    def __init__(self, device, config, number):
        self.device, self.config, self.own = device, config, Registers(device, number)
        self.start = device.memory_start + number * CORE_BYTES
        rng = random.Random(number)
        device.write_memory(self.start, rng.randbytes(CORE_BYTES))
        sources = (CODE_BYTES + rng.randrange(SOURCE_BYTES) for _ in range(BASES - 2))
        self.write(
            **{f"BASE{n}": self.start + at for n, at in enumerate((0, *sources, CORE_BYTES - RESULT_BYTES))}
        )
        self.write(WINDOW_START=self.start, WINDOW_END=self.start + CORE_BYTES - 1)

    def write(self, **values):
        for name, value in values.items():
            self.own.write(name, value)

    def memory(self):
        return self.device.read_memory(self.device.memory_start, self.device.memory_bytes)

    def begin(self, code):
        self.device.write_memory(self.start, code)
        self.write(PROGRAM_BYTES=len(code), CONTROL=Control.START)

    def end(self):
        for _ in range(MOST_CYCLES // 100):
            if self.own.read("STATUS") & Status.DONE:
                return self.own.read("FAULT")
            self.device.tick(100)
        pytest.fail("the job hangs")

    def run(self, *bodies):
        self.begin(b"".join(instructions.unchecked(isa.Instruction(body), self.config) for body in bodies))
        return self.end()


@contextlib.contextmanager
def opened(kind, name, **options):
    config = CONFIGS[name]
    with contextlib.closing(
        open_device(kind, config, memory_bytes=config.cores * CORE_BYTES, **options)
    ) as device:
        yield [Core(device, config, number) for number in range(config.cores)]


@pytest.fixture(params=["tiny", "blocks", "two_cores"])
def name(request):
    return request.param


@pytest.fixture
def cores(name):
    with opened("sim", name) as cores:
        yield cores


def after_the_crowd(kind, name, **options):
    """The memory, and each core's counters."""
    with opened(kind, name, **options) as cores:
        for core in cores:
            core.begin(crowd(core.config))
        assert [core.end() for core in cores] == [Fault.NONE] * len(cores)
        return cores[0].memory(), [tuple(core.own.read_all(COUNTERS)) for core in cores]


def test_full_queues_and_contended_banks_change_no_byte_and_keep_their_cycles(name):
    right, _ = after_the_crowd("model", name)
    memory, counts = after_the_crowd("sim", name)
    assert memory == right
    assert counts == COUNTS[name]
    assert after_the_crowd("sim", name, stalls=0.5)[0] == right


@pytest.mark.parametrize("channel", Channel, ids=lambda channel: channel.name)
def test_short_bursts_may_pile_up_behind_any_channel(name, channel):
    def bytewise(kind, base):
        span = isa.Span(base=base, offset=0, run_bytes=1, runs=300, stride_bytes=19)
        return kind(span=span, local=0, local_stride=1)

    load, store = bytewise(isa.Load, 1), bytewise(isa.Store, BASES - 1)
    # Loading the same bytes again keeps reads going beside the writes.
    program = [isa.Instruction(load), isa.Instruction(store, (1, 0, 0, 0)), isa.Instruction(load)]
    memories = []
    for kind in ("model", "sim"):
        with opened(kind, name) as cores:
            for core in cores:
                core.begin(b"".join(isa.encode(each, core.config) for each in program))
            if kind == "sim":
                while not cores[-1].own.read("WRITE_BYTES"):
                    assert (
                        cores[-1].own.read("STATUS") == Status.BUSY and cores[-1].device.cycle < MOST_CYCLES
                    )
                cores[0].device.suffer(Mishaps(channels=channel, stall_cycles=1000))
            assert [core.end() for core in cores] == [Fault.NONE] * len(cores)
            memories.append(cores[0].memory())
    assert memories[0] == memories[1]


def test_each_bit_of_the_map_reads_as_it_should(cores):
    device, config, rng = cores[0].device, cores[0].config, random.Random(0)
    offsets = range(0, 1 << registers.ADDRESS_BITS, 4)
    noise = {offset: rng.getrandbits(32) for offset in offsets}
    for flip in (0, 2**32 - 1):
        written = {offset: word ^ flip for offset, word in noise.items()}
        expected = dict.fromkeys(offsets, 0)
        for core in range(config.cores):
            del written[REGISTERS["CONTROL"].offset_in(core)]
            for name, value in registers.constants(config).items():
                expected[REGISTERS[name].offset_in(core)] = value
            # The upper words of addresses have no bits in these configurations.
            for each in (each for each in REGISTERS.values() if each.access == "rw"):
                at = each.offset_in(core)
                expected[at] = written[at] & 1 if each.name == "IRQ_ENABLE" else written[at]
        for offset, word in written.items():
            device.write_register(offset, word)
        assert {offset: device.read_register(offset) for offset in offsets} == expected


def test_a_long_instruction_sets_each_low_bit_of_its_counter(cores):
    core = cores[-1]
    window = isa.Window(address=0, row_bytes=4, kernel_rows=15, kernel_columns=17)
    output = isa.Output(address=64, channels=1, columns=257)
    body = isa.Vector(window=window, output=output, mode=isa.Mode.MAXIMUM, lanes=1, weight_zero_point=-1)
    assert core.run(body) == Fault.NONE
    assert core.own.read("VECTOR_CYCLES") == 15 * 17 * 257 == 0xFFFF


def test_the_watchdog_counts_to_the_cycle(cores):
    core = cores[-1]
    split = core.config.tiers - 1
    starved = isa.Array(
        window=isa.Window(address=0, row_bytes=4),
        output=isa.Output(address=64, channels=1),
        run_bytes=4,
        split=split,
        offsets=isa.plain_offsets(core.config, split),
    )
    beyond = set()
    for timeout in (128 + (1 << bit) for bit in range(14)):
        core.write(TIMEOUT=timeout)
        assert core.run(starved) == Fault.TIMEOUT
        beyond.add(core.own.read("CYCLES") - timeout)
    assert len(beyond) == 1


@pytest.mark.parametrize("kind", [isa.Load, isa.Weights, isa.Store])
def test_each_high_bit_of_each_base_can_leave_the_window(cores, kind):
    core, place = cores[-1], {} if kind is isa.Weights else {"local": 0}
    core.write(WINDOW_END=core.start)
    for base in range(1, BASES):
        body = kind(span=isa.Span(base=base, offset=PAGE_BYTES // 2, run_bytes=1), **place)
        for bit in (0, *(1 << n for n in range(12, core.config.axi_address_bits))):
            core.write(**{f"BASE{base}": core.start ^ bit})
            assert core.run(body) == (Fault.OUTSIDE_WINDOW if bit else Fault.NONE), (base, hex(bit))


def test_each_rule_is_checked(cores):
    core, rng = cores[-1], random.Random(0)
    for kind in isa.BODIES.values():
        for rule in isa.rules(kind, core.config):
            if body := instructions.breaking(
                rng, instructions.legal(rng, kind, core.config), rule, core.config
            ):
                assert core.run(body) == Fault.ILLEGAL_INSTRUCTION, rule
