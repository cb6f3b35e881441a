"""Files to numbers. Nothing here imports torch."""
