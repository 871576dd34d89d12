"""The ULX3S-85F with a smaller array, and a cluster of four workers beside it."""

import dataclasses

from opendpu_boards.catalog import ulx3s_85f
from opendpu_hdl.config import Config

# The path that stalls a processor's pipeline limits the clock.
BOARD = dataclasses.replace(ulx3s_85f.BOARD, name="ulx3s-85f-w4", config=Config.preset("m64w4"), clock_mhz=65)
