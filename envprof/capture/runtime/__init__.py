"""What envprof needs of CPython and the operating system."""
