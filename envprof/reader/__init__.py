"""Reads a run or trace files into a summary, through the analysis and the rules. It writes nothing."""
