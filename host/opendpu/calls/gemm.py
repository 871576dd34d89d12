"""Matrix products."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import layers
from ..arguments import choice, flag, whole
from ..errors import InvalidError, NotSupportedError
from ..executable import Executable
from ..graph import Window
from ..memory import Buffer
from ..schedule_cache import cached_schedule
from .call import Call, Calls
from .elements import INT8, INT16, INT32, operand_type
from .epilogue import Activation, Epilogue, largest
from .matrices import Matrix, move, on_device, on_host, scratch, write
from .ozaki import float_product
from .slice_products import int8_product, int16_product


class GemmCalls(Calls):
    def gemm(
        self,
        a: Buffer,
        b: Buffer,
        c: Buffer,
        *,
        m: int,
        n: int,
        k: int,
        dtype: DTypeLike | None = None,
        out_dtype: DTypeLike | None = None,
        trans_a: bool = False,
        trans_b: bool = False,
        order: Literal["C", "F"] = "C",
        lda: int | None = None,
        ldb: int | None = None,
        ldc: int | None = None,
        alpha: float = 1,
        beta: float = 0,
        bias: Buffer | ArrayLike | None = None,
        activation: Activation = None,
        slope: ArrayLike | None = None,
        scale: ArrayLike | None = None,
        zero_point: int = 0,
        slices: int | None = None,
    ) -> None:
        """C = activation(alpha * op(A) @ op(B) + beta * C + bias), with op(A) (m, k) and op(B) (k, n).

        A and B are `dtype`, by default int8. Floats give their own type, int8 gives int32 and int16 int64.
        With `scale`, integers give their own type: scaled, rounded, moved by `zero_point` and saturated.
        `bias`, `scale` and the `slope` of "leaky_relu" are one number or n. Leading dimensions count
        elements. With beta = 0, C is not read. `slices` limits floats to that many bytes of precision.
        """
        m, n, k = whole("m", m, 1), whole("n", n, 1), whole("k", k, 1)
        by_columns = choice("order", order, ("C", "F")) == "F"
        for name, buffer in (("a", a), ("b", b), ("c", c)):
            self._memory.locate(name, buffer, 0)
        kind = operand_type(self._memory, dtype, {"a": a, "b": b})
        slices = checked_slices(slices, kind)
        epilogue = Epilogue(
            self._memory,
            kind,
            n,
            out_dtype=out_dtype,
            alpha=alpha,
            beta=beta,
            bias=bias,
            activation=activation,
            slope=slope,
            scale=scale,
            zero_point=zero_point,
        )
        x = self._matrix("a", a, (m, k), kind, lda, by_columns != flag("trans_a", trans_a))
        w = self._matrix("b", b, (k, n), kind, ldb, by_columns != flag("trans_b", trans_b))
        y = self._matrix("c", c, (m, n), epilogue.dtype, ldc, by_columns)
        with self._call() as call:
            if _fits_device(k, epilogue):
                _all_on_device(call, x, w, y, epilogue)
            else:
                sums = product(call, x, w, slices)
                write(call, y, epilogue.finish(sums, on_host(call, y) if epilogue.beta else None))

    def matmul(
        self, a: np.ndarray, b: np.ndarray, *, out_dtype: DTypeLike | None = None, slices: int | None = None
    ) -> np.ndarray:
        """The product of two matrices of one type, as `gemm` computes it."""
        for name, operand in (("a", a), ("b", b)):
            if isinstance(operand, Buffer):
                raise InvalidError(f"{name} is a buffer; matmul takes NumPy arrays, and gemm buffers")
        kind = operand_type(self._memory, None, {"a": a, "b": b})
        if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
            raise InvalidError(f"the shapes are {a.shape} and {b.shape}; they must be (m, k) and (k, n)")
        slices, epilogue = checked_slices(slices, kind), Epilogue(self._memory, kind, 1, out_dtype=out_dtype)
        with self._call() as call:
            if not a.size or not b.size:
                return np.zeros((len(a), b.shape[1]), epilogue.dtype)
            return epilogue.finish(product(call, np.asarray(a), np.asarray(b), slices))

    def gemm_program(
        self,
        *,
        m: int,
        n: int,
        k: int,
        bias: ArrayLike | None = None,
        activation: Activation = None,
        slope: ArrayLike | None = None,
        scale: ArrayLike | None = None,
        zero_point: int = 0,
    ) -> Executable:
        """`gemm` of dense int8 matrices, for a kernel to start on the array with pointers to A, B and C."""
        m, n, k = whole("m", m, 1), whole("n", n, 1), whole("k", k, 1)
        epilogue = Epilogue(
            self._memory,
            INT8,
            n,
            bias=bias,
            activation=activation,
            slope=slope,
            scale=scale,
            zero_point=zero_point,
        )
        if not _fits_device(k, epilogue):
            raise NotSupportedError(
                "the array cannot do this product alone: its sums must fit int32, its bias must be whole, "
                "and its activation must be relu or leaky_relu, with a scale"
            )
        with self._copying() as call:
            return _scheduled(call, m, k, n, epilogue)

    def _matrix(
        self,
        name: str,
        buffer: Buffer,
        shape: tuple[int, int],
        dtype: np.dtype,
        ld: int | None,
        by_columns: bool,
    ) -> Matrix:
        count, length = shape[::-1] if by_columns else shape
        if ld is not None and whole(f"ld{name}", ld, 1) < length:
            raise InvalidError(
                f"ld{name} is {ld}, but {length} elements of {name} lie side by side; give at least that"
            )
        stride = (length if ld is None or count == 1 else int(ld)) * dtype.itemsize
        matrix = Matrix(buffer, shape, dtype, stride, by_columns)
        self._memory.locate(name, buffer, matrix.lines.span)
        return matrix


def checked_slices(slices: int | None, dtype: np.dtype) -> int | None:
    if slices is not None and dtype.kind != "f":
        raise InvalidError(f"slices applies to floats; {dtype} products are exact")
    return None if slices is None else whole("slices", slices, 1)


def product(call: Call, a: Matrix | np.ndarray, b: Matrix | np.ndarray, slices: int | None) -> np.ndarray:
    """a @ b on the host: integers exactly, and floats in float64."""
    if a.dtype == INT8:
        return int8_product(call, a, b)
    a, b = on_host(call, a), on_host(call, b)
    return int16_product(call, a, b) if a.dtype == INT16 else float_product(call, a, b, slices)


def _scheduled(call: Call, m: int, k: int, n: int, epilogue: Epilogue) -> Executable:
    bias = np.resize(epilogue.bias.astype(INT32), n)
    return cached_schedule(layers.convolution((m, 1, k), n, Window(), bias, epilogue.requant(n)), call.config)


def _fits_device(k: int, epilogue: Epilogue) -> bool:
    return epilogue.on_device and k * 128 * 128 + largest(epilogue.bias) <= layers.INT32_MAX


def _all_on_device(call: Call, a: Matrix, b: Matrix, c: Matrix, epilogue: Epilogue) -> None:
    if c.by_columns and not epilogue.by_channel:
        a, b, c = b.T, a.T, c.T
    in_place = c.is_dense and not c.overlaps(a) and not c.overlaps(b)
    y = c if in_place else scratch(call, c.shape, c.dtype)
    buffers = {"x": on_device(call, a), "w": on_device(call, b), "y": y.buffer}
    call.run(_scheduled(call, *a.shape, b.shape[1], epilogue), buffers)
    if not in_place:
        move(call, c, y)
