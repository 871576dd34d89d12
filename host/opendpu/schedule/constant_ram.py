"""The vector engine's constant RAM, used as a cache."""

import copy

from opendpu_hdl.config import TABLE_ROWS


class ConstantRam:
    """Places blocks of rows. Tables take turns in the lowest rows, and all else goes round above them."""

    def __init__(self, rows: int, *, table_rows: int) -> None:
        self._rows, self._table_rows = rows, table_rows
        self._blocks: dict[tuple[bytes, bool], range] = {}
        self._next = {True: 0, False: table_rows}

    def fork(self) -> ConstantRam:
        other = copy.copy(self)
        other._blocks, other._next = self._blocks.copy(), self._next.copy()
        return other

    def place(self, block: bytes, rows: int, *, table: bool) -> tuple[range, bool]:
        """The block's rows, and whether it has to be loaded into them."""
        if (block, table) in self._blocks:
            return self._blocks[block, table], False
        first, end = (0, self._table_rows) if table else (self._table_rows, self._rows)
        # Only a depthwise filter can be too large for its area, and that needs no table.
        start = self._next[table] if self._next[table] + rows <= end else min(first, end - rows)
        taken = range(start, start + rows)
        assert not table or start % TABLE_ROWS == 0
        self._blocks = {
            key: old for key, old in self._blocks.items() if old.stop <= start or old.start >= taken.stop
        }
        self._blocks[block, table], self._next[table] = taken, taken.stop
        return taken, True
