"""`envprof doctor --self-test`: runs a small job with and without envprof, and compares the two."""
