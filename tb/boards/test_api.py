"""The Python API on a simulated board, over the link."""

import numpy as np

from opendpu import Context
from tb.api import download, sample, upload


def test_products_give_the_models_bytes(ctx):
    with Context("model") as model:
        for dtype in ("int16", "float32"):
            a, b = sample(dtype, 3, 9), sample(dtype, 9, 5)
            assert ctx.matmul(a, b).tobytes() == model.matmul(a, b).tobytes()


def test_moving_bytes_within_the_board_keeps_them_off_the_link(ctx, simulated):
    matrix, size = sample("i2", 256, 16), 8192
    source, target = ctx.malloc(size), ctx.malloc(2 * size)
    simulated.poke(source.address, matrix.tobytes())
    ctx.device.link.flush()
    before = simulated.bytes_in + simulated.bytes_out
    ctx.memset(target, 1)
    ctx.transpose(target, source, m=256, n=16, dtype="int16")
    ctx.device.link.flush()
    assert simulated.bytes_in + simulated.bytes_out - before < size / 2
    assert simulated.peek(target.address, 2 * size) == matrix.T.tobytes() + b"\1" * size


def test_what_the_host_wrote_is_not_read_back_unless_it_has_changed(ctx, simulated):
    buffer = upload(ctx, values := sample("u1", 1500))
    ctx.device.link.flush()
    before = simulated.bytes_out
    np.testing.assert_array_equal(download(ctx, buffer, "u1"), values)
    assert simulated.bytes_out - before < 100
    values[7] ^= 1
    simulated.poke(buffer.address, values.tobytes())
    np.testing.assert_array_equal(download(ctx, buffer, "u1"), values)
