"""Changes to a tree of dictionaries, lists and objects, and to bytes and text."""

import copy
import math
import struct
from collections import defaultdict

WHOLE = (0, 1, 2, 3, 4, 5, 7, 16, 33, 127, 128, 255, 256, 1000, 4097, 65535, 65536, 10**6, 999_999_999)
EDGES = (2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**40, 2**62, 2**63 - 1, 2**63, 10**400)
REAL = (0.0, -0.0, 1.0, -1.0, 0.5, 1e-45, 1e-30, 1e-8, 1e8, 1e30, 3e38, -3e38, math.inf, -math.inf, math.nan)
TEXT = (
    "",
    " ",
    "\0",
    "\ud800",
    "猫",
    "../x",
    "/",
    "%s{0}",
    "</script>*/",
    "x" * 5000,
    "[]",
    "{}",
    "null",
    "-1",
)
STRANGERS = (None, True, 0, 0.5, "", [], {}, [[]])


def _entries(node):
    """What holds a node's children, and their keys."""
    if isinstance(node, list):
        return node, range(len(node))
    holder = node if isinstance(node, dict) else getattr(node, "__dict__", {})
    return holder, list(holder)


def places(tree):
    """Each (holder, key), by the name of its field, so that a long list is picked no oftener than a flag."""
    found, waiting = defaultdict(list), [("", tree)]
    for name, node in waiting:
        holder, keys = _entries(node)
        for key in keys:
            field = key if isinstance(key, str) else f"{name}[]"
            if holder[key] is not None:
                found[field].append((holder, key))
                waiting.append((field, holder[key]))
    return found


def mutate(random, tree, donor):
    """A changed copy. `donor` is another tree of the format, from which parts are grafted."""
    tree, foreign = copy.deepcopy(tree), places(donor)
    for _ in range(random.choice((1, 1, 1, 2, 3))):
        if not (own := places(tree)):
            break
        numbers = [name for name, ((holder, key), *_) in own.items() if type(holder[key]) is int]
        field = random.choice(random.choice((numbers, None)) or list(own))
        holder, key = random.choice(own[field])
        value, dice = holder[key], random.random()
        other, other_key = random.choice(random.choice((own, foreign)).get(field) or own[field])
        if dice < 0.05:
            del holder[key]
        elif dice < 0.07:
            holder[key] = copy.deepcopy(random.choice(STRANGERS))
        elif dice < 0.12 and isinstance(holder, dict) and isinstance(other, dict) and other:
            added = random.choice(list(other))
            holder[added] = copy.deepcopy(other[added])
        elif dice < (0.3 if isinstance(value, int | float | list | bytes) else 0.8):
            holder[key] = copy.deepcopy(other[other_key])  # of names and indices, this makes cycles
        else:
            holder[key] = _changed(random, value)
    return tree


def _changed(random, value):
    match value:
        case bool():
            return not value
        case int():
            return whole(random, value)
        case float():
            return random.choice((*REAL, -value, value * 1000))
        case str():
            return random.choice(TEXT)
        case bytes():
            return damaged(random, value)
        case list() if value:
            at = random.randrange(len(value))
            longer = value[:at] + copy.deepcopy([value[at]] * random.choice((1, 1, 40))) + value[at:]
            return random.choice(([], value[:at] + value[at + 1 :], value[::-1], longer, longer))
    return value


def whole(random, value):
    near = (value + 1, value - 1, -value, 2 * value, value // 2, value ^ 1 << random.randrange(32), -1, 0)
    sign = random.choice((1, 1, 1, -1))
    return random.choice((random.choice(near), sign * random.choice(WHOLE), sign * random.choice(EDGES)))


def damaged(random, content):
    """Cut short, or with a bit, a word or a run changed."""
    at = random.randrange(len(content) + 1)
    size = random.choice((1, 2, 4, 4, 8))
    at -= at % size
    number = whole(random, int.from_bytes(content[at : at + size], "little")) % 256**size
    piece = random.choice(
        (
            *[number.to_bytes(size, random.choice(("little", "little", "big")))] * 4,
            struct.pack("<f", random.choice(REAL)),
            random.randbytes(size),
            content[random.randrange(len(content) + 1) :][:16],
        )
    )
    overwritten = (content[:at] + piece + content[at + len(piece) :])[: len(content)]
    return random.choice((*[overwritten] * 8, content[:at], content[:at] + piece + content[at:]))


def miswritten(random, text):
    """With a piece of its syntax dropped, doubled or nested."""
    at, mark = random.randrange(len(text) + 1), random.choice("{}[]()<>\"':=,#\n\\-9")
    return text[:at] + mark * random.choice((0, 1, 1, 2, 5000)) + text[at + random.choice((0, 1, 9)) :]
