"""The columns of the step log that collectors keep current."""

from envprof.store.steps import UNKNOWN


class Counters:
    """They are for the whole process. Times are running totals."""

    def __init__(self) -> None:
        self.gc_ns = self.compile_ns = 0
        self.rss_bytes = self.device_allocated_bytes = self.device_reserved_bytes = UNKNOWN
