"""Proofs about the generated Verilog, with SymbiYosys. docs/formal.md says what they show."""
