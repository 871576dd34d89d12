"""The configurations that faults are planted in, and the tests that are run on each.

Between them they have all of the IP but its cluster. A test that is left out can only lower the figure, so
these are the quick ones among those that run the whole IP. Those for another configuration are skipped.
"""

_FAULTS = r"tb/faults/test_faults.py::test_a_fault_ends"
_BARE = r"tb/host/test_bare_programs.py::.*\[{}"

# For each of `tb.configs`, regular expressions for the start of a test's ID, in the order to run them.
TESTS = {
    "tiny": [
        r"tb/host/test_sim.py::test_the_(harness|state)",
        _FAULTS,
        r"tb/host/test_register_calls.py::.*sim:tiny",
        r"tb/host/test_operations.py::.*sim:tiny",
        r"tb/host/test_gemm.py::.*-sim:tiny",
        _BARE.format("tiny"),
    ],
    "blocks": [
        r"tb/host/test_schedule.py::.*(config3|of_the_blocks)",
        _BARE.format("blocks"),
        r"tb/host/test_equivalence.py::test_layer.*'blocks'.*-(conv|depthwise|sum)\]",
    ],
    "two_cores": [
        _FAULTS,
        r"tb/host/test_cores.py::test_a_batch.*\[sim",
        _BARE.format("two_cores"),
        r"tb/hdl/test_ip_cores.py::.*verilator",
    ],
}
