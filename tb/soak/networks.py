"""Draws whole networks."""

import contextlib

from . import arithmetic, movement
from .draft import Draft, UnfitError

RECIPES = arithmetic.RECIPES | movement.RECIPES
OPERATORS = list(RECIPES)
# Layers are drawn by recipe, so that the many functions of one value do not crowd out the rest.
WEIGHTS = {arithmetic.conv: 8, arithmetic.binary: 4, arithmetic.pool: 3, arithmetic.function: 2}
WEIGHTS |= {movement.concat: 2, movement.view: 2}
FLOAT_SHARE = 0.15
TRIES = 20


def network(seed):
    """A draft and its outputs. Each operator is in one at least of any `len(OPERATORS)` seeds in a row."""
    wanted = OPERATORS[seed % len(OPERATORS)]
    for attempt in range(1000):
        d = Draft(seed * 1000 + attempt, FLOAT_SHARE)
        with contextlib.suppress(UnfitError):
            d.input(_input_shape(d))
            operators = [_operator(d) for _ in range(d.random.randint(1, 7))]
            operators.insert(d.random.randint(1, len(operators)), wanted)
            for operator in operators:
                _grow(d, operator)
            if any(step.operator == wanted for step in d.steps):
                return d, _outputs(d)
    raise AssertionError(f"no network takes {wanted}")


def _input_shape(d):
    sides = [
        d.random.choice([1, 2, 7, 8, d.random.randint(1, 16), d.random.randint(1, 50)]) for _ in range(2)
    ]
    return (1, arithmetic.channels(d), *sides[: d.random.choice([0, 1, *[2] * 10])])


def _operator(d):
    recipes = list(dict.fromkeys(RECIPES.values()))
    (recipe,) = d.random.choices(recipes, [WEIGHTS.get(each, 1) for each in recipes])
    return d.random.choice([operator for operator in OPERATORS if RECIPES[operator] is recipe])


def _grow(d, operator):
    """On the latest tensor, or else on an earlier one, which makes a branch."""
    for _ in range(TRIES):
        with contextlib.suppress(UnfitError), d.all_or_nothing():
            RECIPES[operator](d, operator, d.tensors[-1] if d.chance(0.7) else d.random.choice(d.tensors))
            return


def _outputs(d):
    """Each result that nothing reads, and a few that something does."""
    read = {name for step in d.steps for name in step.inputs}
    return [name for name in d.tensors if name not in d.frame and (name not in read or d.chance(0.1))]
