"""What the command and the job's processes tell each other.

Each run of the job has a folder, with its plan and a socket. A process that has made the steps it was allowed
sends a report, and waits for the next order.
"""

from __future__ import annotations

from msgspec import Struct, field

from envprof.summary.trials import Edit

PLAN_FILE, SOCKET_FILE = "plan", "socket"
MIN_STEPS = 12
COMPARED_STEPS = 10

Settings = dict[str, int | None]  # the fixes to apply, each with its number if it takes one
Values = dict[int, list[float]]  # by step


class Plan(Struct, kw_only=True):
    options: str = ""  # PROF_OPTIONS
    profiles: bool = False  # it is recorded as usual, and reports after each step
    settings: Settings = field(default_factory=dict)
    warm_up_steps: int = COMPARED_STEPS  # their values are kept. A timed run first reports after them.
    numbering: int = 0  # steps count once they have been numbered anew this many times


class Order(Struct, kw_only=True):
    until_step: int = 0
    core: int | None = None  # to begin on
    surveys: bool = False  # end the recording, and say what is worth trying


class Proposal(Struct, kw_only=True):
    fix: str
    edit: Edit
    promising: bool  # otherwise it is tried only if the user names it
    setting: int | None = None
    predicted: float | None = None  # by a finding
    lowers_precision: bool = False
    compiles: bool = False


class Survey(Struct, kw_only=True):
    proposals: list[Proposal]
    step_us: float
    samples_per_step: float | None
    step_source: str | None
    device: str


class Report(Struct, kw_only=True):
    pid: int
    rank: int
    world_size: int
    step: int = 0  # the number of steps made
    numbering: int = 0
    elapsed_s: float = 0  # since the last order, or else since step 0 began
    compile_s: float = 0  # a part of `elapsed_s`
    losses: Values = field(default_factory=dict)
    outputs: Values = field(default_factory=dict)
    core: int | None = None
    peak_bytes: int | None = None  # on the device, if it uses one
    on_device: bool = False
    device_has_room: bool = True  # for a second copy
    is_saving: bool = False  # it has left its steps to save something
    failure: str | None = None
    survey: Survey | None = None
