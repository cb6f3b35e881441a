"""What is stored of the steps that are traced for lines, modules and shapes. Of values, only statistics."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct, field

from envprof.store.samples import Frame

SNAPSHOT = "traced"
OUT_OF_MEMORY = "out-of-memory"
GRAPH_BREAKS = "graph-breaks"
TRACE_FILE = "trace.json.gz"
EVALUATION = "traced-evaluation"
STOCK, OWN_CLASS = "<torch>", "<other>"  # in a module's range: whether torch.nn defines its class

Act = Literal["build", "load", "hook", "unhook", "save", "log", "empty_cache", "checkpoint", "row"]


class LineClock(Struct, array_like=True):
    """The time on one line in one step, without the lines that it calls or the tracer's own work."""

    line: int  # a position in `chains`
    phase: str
    module: str | None  # the class that it counts for
    time_ns: int
    events: int  # each made the line look a little slower
    runs: int


class ActCount(Struct, array_like=True):
    act: Act
    line: int
    calls: int


class TracedStep(Struct, kw_only=True):
    step: int | None
    is_whole: bool = False
    lines: list[LineClock] = field(default_factory=list)
    acts: list[ActCount] = field(default_factory=list)
    module_calls: dict[str, int] = field(default_factory=dict)


class ModelCall(Struct, kw_only=True):
    """A top-level call in the first traced step."""

    chain: tuple[Frame, ...]
    kind: str
    shape: list[int]
    builds_graph: bool = False
    has_backward: bool = False
    saved_bytes: int = 0  # by a graph that had no backward pass
    reduces: bool | None = None  # for DDP: whether its backward pass reduces the gradients


class OptimizerUse(Struct, kw_only=True):
    kind: str
    chain: tuple[Frame, ...]  # where it was built
    tensors: int
    elements: int
    is_stock: bool
    fused: bool | None  # None if it has no such setting
    foreach: bool | None
    can_fuse: bool = False
    takes_sparse: bool = False


class UnusedGradients(Struct, kw_only=True):
    """Gradients from one backward pass that no optimizer uses. Nodes go by autograd's sequence numbers."""

    chain: tuple[Frame, ...]
    is_held: bool  # an optimizer holds the parameters, but another one steps after this pass
    tensors: int
    elements: int
    needless_nodes: list[int]
    shared_nodes: list[int]  # they compute a needed gradient too


class Padding(Struct, kw_only=True):
    chain: tuple[Frame, ...]
    length: int
    longest: int  # of the rows, without padding
    share: float


class Values(Struct, kw_only=True):
    padding: Padding | None = None
    labels: int = 0  # in a call
    ignored_share: float | None = None  # of those
    denormal_share: float = 0  # in the tensor that has the most
    denormals_in: str | None = None
    denormals_chain: tuple[Frame, ...] = ()
    # The functions that returned the same tensor in both steps. Each chain ends inside its function.
    constants: list[tuple[Frame, ...]] = field(default_factory=list)


class Settings(Struct, kw_only=True):
    anomaly_detection: bool = False
    stack_ns: int = 0  # what it spends on the stack of each autograd node
    dtype: str | None = None  # of most of the model's weights, or autocast's
    autocast: bool = False
    slow_dtypes: list[str] = field(default_factory=list)  # that this CPU has no instructions for
    trainer: Literal["transformers", "lightning"] | None = None


class TensorMemory(Struct, kw_only=True):
    """At an error, or else at the fuller of two moments: before backward, and before an update."""

    parameters_bytes: int = 0
    gradients_bytes: int = 0
    optimizer_bytes: int = 0
    activations_bytes: int | None = 0  # None if this torch does not show them
    other_bytes: int | None = None
    by_line: list[tuple[Frame, int]] = field(default_factory=list)  # the activations' bytes

    @property
    def total_bytes(self) -> int:
        state_bytes = self.parameters_bytes + self.gradients_bytes + self.optimizer_bytes
        return state_bytes + (self.activations_bytes or 0)


class TracedWindow(Struct, kw_only=True):
    name: str  # its trace is in the folder of this name
    numbering: int
    chains: list[tuple[Frame, ...]] = field(default_factory=list)  # each line, with its first callers
    steps: list[TracedStep] = field(default_factory=list)
    calls: list[ModelCall] = field(default_factory=list)
    optimizers: list[OptimizerUse] = field(default_factory=list)
    unused_gradients: list[UnusedGradients] = field(default_factory=list)
    values: Values = field(default_factory=Values)
    settings: Settings = field(default_factory=Settings)
    memory: TensorMemory | None = None


class GraphBreak(Struct, kw_only=True):
    chain: tuple[Frame, ...]
    reason: str
    count: int


class GraphBreaks(Struct, kw_only=True):
    breaks: list[GraphBreak]
    over_limit: list[Frame]  # the functions that run uncompiled, because they were compiled too often
