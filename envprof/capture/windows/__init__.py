"""When operators are recorded."""
