"""Programs that are not sound. Each case takes a `Rig`, checks how its job ends, and gives that."""

from opendpu_hdl import isa
from opendpu_hdl.registers import Fault

from .. import instructions
from .rig import GUARD_BYTES, WINDOW_BYTES, Ending

STATIC = (Fault.ILLEGAL_INSTRUCTION.name, Fault.UNMET_DEPENDENCY.name)


def _ends_in(rig, job, expected):
    end, modelled = rig.run(job), rig.on_model(job)
    assert end == modelled == expected, f"{end}, and on `model` {modelled}; not {expected}"
    return end


def _pick(rig, *kinds):
    number = rig.rng.choice(rig.job.numbers(*kinds or isa.BODIES.values()))
    return number, rig.job.instructions[number]


def _with(rig, number, **changes):
    instruction = rig.job.instructions[number]._replace(**changes)
    return rig.job.with_instruction(number, instructions.unchecked(instruction, rig.config))


def illegal_header(rig):
    number, instruction = _pick(rig)
    code, word = bytearray(isa.encode(instruction, rig.config)), rig.rng.randrange(len(isa.WAITED))
    code[4 * word + 3] = rig.rng.choice(
        [top for top in range(256) if (top if word else top not in isa.BODIES)]
    )
    return _ends_in(rig, rig.job.with_instruction(number, code), Ending("ILLEGAL_INSTRUCTION", None, number))


def illegal_field(rig):
    illegal = None
    while illegal is None:
        number, (body, _) = _pick(rig, rig.rng.choice([isa.Array, isa.Vector, isa.Body]))
        illegal = instructions.breaking(
            rig.rng, body, rig.rng.choice(isa.rules(type(body), rig.config)), rig.config
        )
    return _ends_in(rig, _with(rig, number, body=illegal), Ending("ILLEGAL_INSTRUCTION", None, number))


def cut_short(rig):
    number, _ = _pick(rig)
    length = rig.rng.choice(range(*rig.job.offsets[number : number + 2], isa.WORD_BYTES)[1:])
    return _ends_in(
        rig, rig.job.with_code(rig.job.code[:length]), Ending("ILLEGAL_INSTRUCTION", None, number)
    )


def wait_for_a_later_instruction(rig):
    (number, (_, waits)), place = _pick(rig), rig.rng.randrange(len(isa.WAITED))
    given = sum(earlier < number for earlier in rig.job.numbers(isa.BODIES[isa.WAITED[place]]))
    count = given + rig.rng.choice([1, 1, 1 << rig.rng.randrange(isa.COUNT_BITS)])
    job = _with(rig, number, waits=(*waits[:place], count, *waits[place + 1 :]))
    return _ends_in(rig, job, Ending("UNMET_DEPENDENCY", None, number))


def weights_that_never_come(rig):
    job = rig.job.with_instruction(_pick(rig, isa.Weights)[0], b"")
    rig.on_model(job).among("TIMEOUT", "refused")
    return rig.run(job).among("TIMEOUT")


def outside_the_window(rig):
    """By one byte, into the guard, into the neighbour's window, or far away."""
    number, (body, _) = _pick(rig, rig.rng.choice([isa.Load, isa.Weights, isa.Store, isa.Store]))
    span, start = body.span, rig.view.memory_start
    extent = (span.runs - 1) * span.stride_bytes + span.run_bytes
    beyond = rig.rng.choice([1, rig.rng.randint(1, extent), extent + 2 * GUARD_BYTES, 1 << 30])
    address = rig.rng.choice([start - min(beyond, GUARD_BYTES), start + WINDOW_BYTES - extent + beyond])
    offset = (address - rig.ctx.read_register(f"BASE{span.base}")) % (1 << 32)
    job = _with(rig, number, body=instructions.changed(body, "span.offset", offset))
    return _ends_in(
        rig, job, Ending("OUTSIDE_WINDOW", body.opcode.name, rig.job.numbers(type(body)).index(number))
    )


def endless_instruction(rig):
    """It is legal, and keeps the bus or the vector engine at work for minutes, or for years."""
    number, (body, _) = _pick(rig, rig.rng.choice([isa.Load, isa.Store, isa.Vector]))
    if isinstance(body, isa.Vector):
        counts = ("window.kernel_rows", "window.kernel_columns", "output.rows", "output.columns")
        changes = dict.fromkeys(rig.rng.sample(counts, 2), rig.config.activation_bytes)
    else:
        changes = {"span.runs": (1 << isa.COUNT_BITS) - 1, "span.stride_bytes": 0}
    for name, value in changes.items():
        body = instructions.changed(body, name, value)
    return _ends_in(rig, _with(rig, number, body=body), Ending("TIMEOUT"))


def flipped_bits(rig):
    code = bytearray(rig.job.code)
    for _ in range(rig.rng.choice([1, 1, 2, 5, 20])):
        code[rig.rng.randrange(len(code))] ^= 1 << rig.rng.randrange(8)
    return _damaged(rig, rig.job.with_code(code))


def scrambled_fields(rig):
    """All that the rules allow, which is damage that gets past the sequencer."""
    number, (body, _) = _pick(rig, rig.rng.choice([isa.Array, isa.Vector, isa.Body]))
    names = instructions.names(type(body), rig.config)
    while True:
        chosen = rig.rng.sample(names, rig.rng.choice([1, 2, 4, len(names)]))
        if not instructions.broken(
            other := instructions.redrawn(rig.rng, body, chosen, rig.config), rig.config
        ):
            return _damaged(rig, _with(rig, number, body=other))


def shuffled_instructions(rig):
    """Some are out of their order or missing, and perhaps none waits."""
    program, hasty = rig.job.instructions.copy(), rig.rng.random() < 0.7
    for _ in range(rig.rng.randint(1, 4)):
        program.insert(rig.rng.randrange(len(program)), program.pop(rig.rng.randrange(len(program))))
    kept = (isa.Instruction(each.body) if hasty else each for each in program if rig.rng.random() < 0.97)
    return _damaged(rig, rig.job.with_code(b"".join(isa.encode(each, rig.config) for each in kept)))


def _damaged(rig, job):
    """It may be another legal program, with other results. `model` must agree on whether it is one."""
    end, modelled = rig.run(job), rig.on_model(job)
    end.among(*STATIC, "OUTSIDE_WINDOW", "TIMEOUT", "right", "wrong")
    if rig.device.read_memory(rig.ctx.read_register("BASE0"), len(job.code)) == job.code:
        if end.name in STATIC:
            assert modelled.name in STATIC and modelled.index == end.index, (end, modelled)
        assert modelled.name not in STATIC or end.name not in ("right", "wrong"), (end, modelled)
    return Ending("another legal program") if end.name == "wrong" else end


CASES = (
    *(illegal_header, illegal_field, cut_short, wait_for_a_later_instruction, weights_that_never_come),
    *(outside_the_window, endless_instruction, flipped_bits, scrambled_fields, shuffled_instructions),
)
