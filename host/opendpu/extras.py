"""Says which of the package's extras a missing module belongs to."""

import contextlib
from collections.abc import Iterator

from .errors import NotSupportedError


@contextlib.contextmanager
def needed(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise NotSupportedError(
            f"{error.name} is not installed; it comes with the extra `{extra}`: "
            f"in OpenDPU's folder, run `pip install '.[{extra}]'`"
        ) from error
