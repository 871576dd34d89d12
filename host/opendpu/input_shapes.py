"""The shapes that a user asks of a model's inputs: one shape, or one for each of some names."""

from collections.abc import Mapping, Sequence

from .errors import InvalidError

InputShapes = Sequence[int] | Mapping[str, Sequence[int]]


def shapes_by_name(shapes: InputShapes | None, names: Sequence[str]) -> Mapping[str, Sequence[int]]:
    if shapes is None:
        return {}
    if not isinstance(shapes, Mapping):
        if len(names) != 1:
            raise InvalidError(f"the model has the inputs {', '.join(names)}; say whose shape is given")
        return {names[0]: shapes}
    if unknown := sorted(shapes.keys() - set(names)):
        raise InvalidError(f"the model has no input {unknown[0]}; its inputs are {', '.join(names)}")
    return shapes
