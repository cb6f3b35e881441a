"""The steps that are traced for lines, modules and shapes, apart from the windows that are timed."""
