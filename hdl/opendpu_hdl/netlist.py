"""A block as RTLIL: Amaranth's own conversion, less the work that grows faster than the design."""

import functools
import gc
from collections.abc import Callable
from typing import Any
from unittest import mock

from amaranth import Elaboratable
from amaranth.back import rtlil
from amaranth.hdl._ir import Design
from amaranth.hdl._xfrm import ValueTransformer


def to_rtlil(block: Elaboratable, name: str) -> str:
    """RAMs get no initial contents: the design needs none, and UltraRAM and ASIC memories take none."""
    # Amaranth walks expressions as trees, and so makes a copy of one's logic for each slice of it in use.
    # A clock's name may mean another signal in each set of `domains`.
    transform = _once(
        ValueTransformer.on_value, lambda walker, value: (walker, vars(walker).get("domains"), value)
    )
    collect = _once(Design._collect_used_signals_value, lambda *arguments: arguments)
    # Millions of small objects live to the end, and the collector would visit them again and again.
    gc.disable()
    try:
        with (
            mock.patch.object(ValueTransformer, "on_value", transform),
            mock.patch.object(Design, "_collect_used_signals_value", collect),
            mock.patch.object(rtlil.ModuleEmitter, "emit_memory", lambda *arguments: None),
        ):
            return rtlil.convert(block, name, emit_src=False)
    finally:
        gc.enable()


def _once(method: Callable[..., Any], identify: Callable[..., tuple[object, ...]]) -> Callable[..., Any]:
    """Caches by identity, since Amaranth's values can be neither hashed nor compared."""
    results: dict[tuple[int, ...], tuple[Any, object]] = {}

    @functools.wraps(method)
    def cached(*arguments: object) -> Any:
        objects = identify(*arguments)
        key = tuple(map(id, objects))
        if key not in results:
            results[key] = method(*arguments), objects  # kept alive, so that no id is used again
        return results[key][0]

    return cached
