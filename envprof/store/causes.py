"""The evidence that findings rest on, beyond steps and samples. Each is a snapshot of bounded size."""

from __future__ import annotations

from msgspec import Struct, field

from envprof.store.samples import Frame

PROBES = "probes"
LOADERS = "loader-use"
RECOMPILES = "recompiles"
MACHINE = "machine"
CHILDREN_COST = "children-cost"  # pairs of a step and what envprof cost forked children in it, in nanoseconds


class LineTime(Struct, array_like=True):
    """The time on one line of the user's code, with the libraries that it called."""

    chain: tuple[Frame, ...]  # the user's frames, outermost first
    phase: str
    python_ns: int
    torch_ns: int
    array_ns: int  # operators such as `a @ b`, which fire no event: torch's or another library's
    events: int  # each made the line look a little slower
    runs: int  # 0 for a line that holds the whole loop, such as a trainer's `fit()`


class Kept(Struct, kw_only=True):
    """A line that adds to a list. Sizes are those of its newest entry."""

    chain: tuple[Frame, ...]
    entries: int
    host_bytes: float
    device_bytes: float
    has_graph: bool


class Probe(Struct, kw_only=True):
    """One traced step, or one fetch traced in a DataLoader worker."""

    lines: list[LineTime]
    usual_ns: dict[str, int]  # each traced phase's time in the steps before; empty for a worker
    out_of_events: bool
    met_compiled_code: bool
    step: int | None = None
    blocked_share: float | None = None  # of a worker's fetch, with waits for a core left out
    kept: list[Kept] = field(default_factory=list)


class Probes(Struct, kw_only=True):
    steps: list[Probe]
    workers: list[Probe]


class Loader(Struct, kw_only=True):
    dataset: str
    batch_size: int | None
    workers: int
    persistent_workers: bool
    fetches: int = 0
    steps: int = 0  # in which it was asked for a batch


class Loaders(Struct, kw_only=True):
    loaders: list[Loader]
    epoch_steps: list[int]  # the latest steps in which a pass over a loader began


class Recompile(Struct, kw_only=True):
    step: int
    frame_id: int  # dynamo's number for the function
    duration_ns: int
    chain: tuple[Frame, ...]
    function: str | None
    reason: str | None


class Machine(Struct, kw_only=True):
    """Times run from the end of step 0. What this system does not tell is None."""

    cores: float  # that the process may use
    threads: int | None  # torch's, for one operator
    local_ranks: int
    watched_ns: int
    queued_ns: int | None  # the stepping thread was ready to run but had no core
    throttled_share: float | None  # of the periods of the cgroup's CPU quota
    long_queues: list[tuple[int, int]]  # step, nanoseconds
    memory_left_bytes: int | None
    memory_limited: bool  # by a cgroup rather than by the machine
    device_memory_bytes: int | None
    device_name: str | None = None
    device: str | None = None  # the type that the job computes on, whichever the options name
    ranks_on_cores: int | None = None  # those of `local_ranks` that share `cores`

    @property
    def cores_for_rank(self) -> float:
        return self.cores / max(self.ranks_on_cores or self.local_ranks, 1)
