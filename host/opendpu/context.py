"""One open device: its memory, its operations and its programs."""

from .calls.copies import CopyCalls
from .calls.windows import WindowCalls


class Context(CopyCalls, WindowCalls):
    """A device, named as "sim", "model:m2048", "serial:/dev/ttyUSB0" and so on, or given already open.

    Where the name has no suffix, `config` applies; without that, the first program's configuration,
    or the default preset if anything else needs the device first. `options` go to the device.
    """
