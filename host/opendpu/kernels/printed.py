"""Makes the text of a kernel's `printf` calls from what firmware/kernel/printf.c recorded."""

import io
import math
import re
import struct
from collections.abc import Iterator, Sequence

_CONVERSION = re.compile(rb"%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?([hljzt]*)(.?)", re.S)
_BITS = {b"hh": 8, b"h": 16, b"ll": 64, b"j": 64}
# More would be a mistake, and could fill the host's memory.
WIDEST = 4096


def text_of(logs: Sequence[bytes]) -> str:
    """Between two synchronizations, the calls are in the order of the processors: the same in every run."""
    calls = [call for log in logs for call in _calls(io.BytesIO(log), len(log))]
    calls.sort(key=lambda call: call[0])
    return b"".join(text for _, text in calls).decode(errors="replace")


def _calls(log: io.BytesIO, length: int) -> Iterator[tuple[int, bytes]]:
    while log.tell() < length:
        phase = _number(log, 4)
        yield phase, _CONVERSION.sub(lambda found: _converted(log, *found.groups()), _string(log))


def _converted(
    log: io.BytesIO, flags: bytes, width: bytes, precision: bytes | None, size: bytes, letter: bytes
) -> bytes:
    columns, digits = (
        _number(log, 4, signed=True) if field == b"*" else -1 if field is None else int(field[:9] or 0)
        for field in (width, precision)
    )
    flags += b"-" * (columns < 0)
    columns, digits = min(abs(columns), WIDEST), min(digits, WIDEST)
    wide = b"%d" % columns if columns else b""
    form = b"%" + flags + wide
    exact = b".%d" % digits if digits >= 0 else b""
    if letter == b"s":
        return (form + b"b") % _string(log)
    if letter == b"c":
        return (form + b"c") % (_number(log, 4) & 0xFF)
    if letter == b"p":
        return (form + b"b") % (b"%#x" % _number(log, 4))
    if letter and letter in b"fFeEgG":
        (value,) = struct.unpack("<d", log.read(8).ljust(8, b"\0"))
        # C pads inf and nan with spaces.
        return (
            b"%" + (flags if math.isfinite(value) else flags.replace(b"0", b"")) + wide + exact + letter
        ) % value
    if letter and letter in b"diouxX":
        return _integer(
            _number(log, 8 if _BITS.get(size) == 64 else 4),
            _BITS.get(size, 32),
            flags,
            columns,
            digits,
            letter,
        )
    return b"%" if letter == b"%" else b"%" + letter


def _integer(value: int, bits: int, flags: bytes, columns: int, digits: int, letter: bytes) -> bytes:
    """Python's `%` differs from C's in its prefixes, in the signs of unsigned numbers, and in zeros."""
    value %= 1 << bits
    prefix = b""
    if letter in b"di":
        value -= (value >> bits - 1) << bits
        prefix = b"-" if value < 0 else b"+" if b"+" in flags else b" " * (b" " in flags)
    body = ((b"%" + letter) % abs(value) if value or digits else b"").rjust(digits, b"0")
    if b"#" in flags and letter == b"o" and not body.startswith(b"0"):
        body = b"0" + body
    if b"#" in flags and letter in b"xX" and value:
        prefix = b"0" + letter
    if b"-" in flags:
        return (prefix + body).ljust(columns)
    if b"0" in flags and digits < 0:
        body = body.rjust(columns - len(prefix), b"0")
    return (prefix + body).rjust(columns)


def _number(log: io.BytesIO, nbytes: int, *, signed: bool = False) -> int:
    return int.from_bytes(log.read(nbytes), "little", signed=signed)


def _string(log: io.BytesIO) -> bytes:
    return b"".join(iter(lambda: log.read(1).strip(b"\0"), b""))
