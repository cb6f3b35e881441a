"""The operators, devices and steps in trace files."""
