"""Random instructions that keep `isa.rules` or break one. `rng` is a `random.Random`, or that module."""

import dataclasses
from operator import attrgetter

from opendpu_hdl import isa


def number(rng, field):
    """Any value of the field, and often one at or beside a power of two, where limits lie."""
    edge = (1 << rng.randint(0, field.width)) + rng.randint(-2, 1)
    bits = rng.choice([0, edge, edge, rng.getrandbits(field.width)]) % (1 << field.width)
    return bits - (field.signed * bits >> field.width - 1 << field.width) if field.width else 0


def any_fields(rng, kind, config):
    return kind(
        **{
            field.name: any_fields(rng, field.group, config) if field.group else number(rng, field)
            for field in isa.fields(kind, config)
        }
    )


def changed(body, name, value):
    """`name` may be that of a nested field, such as `span.runs`."""
    part, _, rest = name.partition(".")
    return dataclasses.replace(body, **{part: changed(getattr(body, part), rest, value) if rest else value})


def redrawn(rng, body, fields, config):
    fresh = any_fields(rng, type(body), config)
    for name in fields:
        body = changed(body, name, attrgetter(name)(fresh))
    return body


def broken(body, config):
    rules = isa.rules(type(body), config)
    return [rule for rule in rules if not rule.holds(*(attrgetter(name)(body) for name in rule.fields))]


def legal(rng, kind, config):
    body = any_fields(rng, kind, config)
    while rules := broken(body, config):
        body = redrawn(rng, body, {name: 0 for rule in rules for name in rule.fields}, config)
    return body


def breaking(rng, body, rule, config):
    """`body` with only this rule broken, or None if its fields have no such values."""
    for _ in range(100):
        if broken(other := redrawn(rng, body, rule.fields, config), config) == [rule]:
            return other
    return None


def unchecked(instruction, config):
    """The bytes of an instruction that `isa.encode` may refuse."""
    body, waits = instruction
    header = sum(count << 32 * n for n, count in enumerate(waits)) | body.opcode << isa.COUNT_BITS
    value = header | isa.pack(body, config) << 32 * len(waits)
    return value.to_bytes(isa.WORD_BYTES * isa.words(type(body), config), "little")


def names(kind, config):
    """Of all fields, nested ones too."""
    found = []
    for field in isa.fields(kind, config):
        found += (
            [f"{field.name}.{name}" for name in names(field.group, config)] if field.group else [field.name]
        )
    return found
