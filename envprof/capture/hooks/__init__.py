"""The wrappers around torch's functions, and their installation."""
