"""Seeded faults on the RTL in Verilator. `cases.run(seed, device)` is one; `make faults` runs many."""
