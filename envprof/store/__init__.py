"""The run folder: paths, records and atomic writes."""
