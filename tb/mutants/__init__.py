"""Plants small faults in the RTL, one at a time, and counts those that the tests catch."""
