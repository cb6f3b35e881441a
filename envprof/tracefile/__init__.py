"""Chrome trace files: read, repair, write. Only `read` and `model` need numpy."""
