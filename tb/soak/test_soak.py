"""A few random networks, and the evidence that the generator reaches all and that its checks can fail."""

import dataclasses
import functools

import pytest

from opendpu.devices.model import ModelDevice
from opendpu.frontend import rewrites
from opendpu.lowering import operators, recipes, weighted
from opendpu.quantize.fidelity import Verdict

from .case import Case
from .networks import OPERATORS

SEEDS = range(len(OPERATORS))
# Other tests build these simulators too.
BUILT = ("tiny", "blocks", "tiny", "blocks", "m256")


@functools.cache
def case(seed):
    return Case(seed, BUILT[seed % len(BUILT)])


def first(operator, *, quantized):
    """A case of its own, not yet compiled."""
    fitting = (each for each in map(case, SEEDS) if each.draft.quantized == quantized)
    return Case(next(each.seed for each in fitting if operator in each.on_device), "m256")


def test_every_operator_runs_on_the_device_and_agrees():
    for seed in SEEDS:
        case(seed).check()
    reached = {operator for seed in SEEDS for operator in case(seed).on_device}
    assert reached == {*operators.RULES, *operators.REWRITTEN}


def test_a_seed_gives_one_case():
    for seed in range(3):
        again = Case(seed)
        assert (again.model, again.stalls) == (case(seed).model, case(seed).stalls)
    assert case(0).model != case(len(OPERATORS)).model


def test_results_that_are_one_level_off_fail(monkeypatch):
    planted, right = first("Conv", quantized=True), recipes.requant

    def off(*arguments, **options):
        requant = right(*arguments, **options)
        return dataclasses.replace(requant, zero_point=requant.zero_point ^ 1)

    monkeypatch.setattr(recipes, "requant", off)
    with pytest.raises(AssertionError, match="from onnxruntime's"):
        planted.check_with_onnxruntime()


def test_a_float_layer_lowered_with_the_wrong_gain_fails(monkeypatch):
    planted, right = first("Conv", quantized=False), weighted.to_scale
    monkeypatch.setattr(weighted, "to_scale", lambda scale: right(scale * 1.25))
    monkeypatch.setattr(Verdict, "faithful", True)  # or the compiler would notice, and use the CPU
    with pytest.raises(AssertionError, match="from onnxruntime's"):
        planted.check_with_onnxruntime()


def test_a_wrong_rewrite_fails(monkeypatch):
    planted, right = first("BatchNormalization", quantized=False), rewrites._channel_scale

    def off(network, node):
        found = right(network, node)
        return found and (found[0], found[1] * 1.01, found[2])

    monkeypatch.setattr(rewrites, "_channel_scale", off)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        planted.check_with_onnxruntime()


def test_a_device_that_skips_an_instruction_fails(monkeypatch):
    monkeypatch.setattr(ModelDevice, "order", lambda _, program: program[:-1])
    with pytest.raises(AssertionError, match="on model"):
        case(0).check_on("model")
