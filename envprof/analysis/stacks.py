"""Sampled stacks as chains of the user's own calls, and the line that a set of chains points to."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from envprof.analysis import sources
from envprof.analysis.evidence import Evidence
from envprof.store import samples
from envprof.store.samples import Frame, StackTime
from envprof.summary.findings import Location

Chain = tuple[Frame, ...]  # outermost first
Weights = Mapping[Chain, float]

_K = TypeVar("_K")
_V = TypeVar("_V")
# These have no line of their own worth showing, and Python 3.12 gives most of them no frame.
_EXPRESSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")
_MAX_CALLS = 12
_MAIN_SHARE = 0.4


class Stack(NamedTuple):
    chain: Chain
    computing: bool  # inside torch's work on tensors
    in_library: bool  # it ends outside the user's code


class Stacks:
    def __init__(self, evidence: Evidence) -> None:
        empty = samples.Samples(frames=[], stacks=[], times=[], library_paths=[])
        self.samples = evidence.files.samples or empty
        self._known: dict[int, Stack] = {}
        # When every step is recorded, the rules go by those steps.
        self._kinds = (
            ("ordinary", "slow", "special") if evidence.rows["flags"].any() else ("ordinary", "slow")
        )

    def __getitem__(self, number: int) -> Stack:
        if number not in self._known:
            frames = self.frames(number)
            users = [frame for frame in frames if self.is_users(frame.file)]
            leaf = frames[-1] if frames and not self.is_users(frames[-1].file) else None
            computing = leaf is not None and samples.computes(leaf.file)
            self._known[number] = Stack(tidy(users), computing, leaf is not None)
        return self._known[number]

    def frames(self, number: int) -> list[Frame]:
        """The whole stack, outermost first, with the libraries' frames."""
        return [self.samples.frames[index] for index in self.samples.stacks[number]]

    def is_users(self, file: str) -> bool:
        return samples.is_users(file, self.samples.library_paths, self.samples.user_paths)

    def during(self, phases: Collection[str], *, slow: bool = True) -> list[StackTime]:
        """The samples of these phases in the steps that the rules go by, with or without the slow steps."""
        kinds = [kind for kind in self._kinds if slow or kind != "slow"]
        return [time for time in self.samples.times if time.step_kind in kinds and time.phase in phases]

    def weights(self, times: Iterable[StackTime]) -> Weights:
        return added((self[time.stack].chain, time.time_ns) for time in times)

    def _chains_in(self, *phases: str) -> set[Chain]:
        return {self[time.stack].chain for time in self.samples.times if time.phase in phases}

    @functools.cached_property
    def _model_callers(self) -> set[Chain]:
        return {outer for chain in self._chains_in("forward", "backward") for outer in _prefixes(chain)}

    def holds_model(self, chain: Chain) -> bool:
        """Whether the model runs below this line too, as below a trainer's `fit()`.

        Such a line explains nothing.
        """
        return not chain or chain in self._model_callers

    @functools.cached_property
    def _training_calls(self) -> set[Chain]:
        times = [time for time in self.samples.times if time.phase in ("backward", "optimizer")]
        chains = {self[t.stack].chain for t in times if not t.in_rollout and t.step_kind != "evaluation"}
        return {outer for chain in chains for outer in _prefixes(chain)}

    def apart_from_training(self, number: int) -> Chain:
        """The outer part of an evaluation's stack, down to the call of the function that holds its loop."""
        chain = self[number].chain
        first = next((n for n in range(1, len(chain)) if chain[:n] not in self._training_calls), len(chain))
        for depth in range(first, len(chain)):
            if chain[depth].function == "forward" or sources.loops_around(chain[depth]):
                return chain[:depth]
        return chain

    @functools.cached_property
    def _loop_holders(self) -> set[Chain]:
        """Lines such as `trainer.train()`, below which both the model and its training run."""
        return {(), *(self._chains_in("forward") & self._chains_in("backward", "optimizer"))}

    def deepest_chain(self, number: int) -> Chain:
        """Where the user's line holds the whole loop, the chain goes on to a library's innermost line."""
        chain = self[number].chain
        if chain not in self._loop_holders:
            return chain
        in_libraries = (frame for frame in self.frames(number)[::-1] if samples.is_third_party(frame.file))
        return (*chain, *itertools.islice(in_libraries, 1))

    @functools.cached_property
    def user_files(self) -> list[str]:
        return list(dict.fromkeys(frame.file for frame in self.samples.frames if self.is_users(frame.file)))

    def origin(self, number: int) -> Chain:
        """The outer part of the stack, down to the first call that does not lead to the model.

        Samples anywhere below that call get the same origin, and so do all the lines of the loop itself.
        """
        chain = self[number].chain
        length = next((n for n in range(1, len(chain)) if not self.holds_model(chain[:n])), len(chain) - 1)
        return chain[:length]


def _prefixes(chain: Chain) -> list[Chain]:
    return [chain[:length] for length in range(1, len(chain) + 1)]


def tidy(chain: Sequence[Frame]) -> Chain:
    kept: list[Frame] = []
    # Beside real files, "<string>" is a dataclass's method or a spawned process's first line.
    for frame in [frame for frame in chain if frame.file != "<string>"] or chain:
        if not (frame.function in _EXPRESSIONS and kept and kept[-1].file == frame.file):
            kept.append(frame)
    return tuple(kept[-_MAX_CALLS:])


def added(pairs: Iterable[tuple[_K, float]]) -> dict[_K, float]:
    totals: dict[_K, float] = defaultdict(float)
    for key, weight in pairs:
        totals[key] += weight
    return dict(totals)


def grouped(items: Iterable[_V], key: Callable[[_V], _K]) -> dict[_K, list[_V]]:
    groups: dict[_K, list[_V]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def heaviest(weights: Mapping[_K, float]) -> _K:
    return max(weights, key=weights.__getitem__)


def location(frame: Frame) -> Location:
    return Location(file=frame.file, line=frame.line, function=frame.function)


def locations(frames: Iterable[Frame]) -> list[Location]:
    return [location(frame) for frame in frames]


def function_of(chain: Chain) -> tuple[str, str]:
    return chain[-1].file, chain[-1].function


def main_line(weights: Weights, whole: float | None = None) -> Chain:
    """The line that accounts for much of `whole`, by default all the weight. Empty if none stands out.

    If one function's own lines are costly, it is the costliest of them. Otherwise it is the deepest call that
    contains much of the weight.
    """
    least = _MAIN_SHARE * (sum(weights.values()) if whole is None else whole)
    chains = {chain: weight for chain, weight in weights.items() if chain and weight > 0}
    if not chains:
        return ()
    functions = added((function_of(chain), weight) for chain, weight in chains.items())
    function = heaviest(functions)
    lines = added((chain[-1], weight) for chain, weight in chains.items() if function_of(chain) == function)
    line = heaviest(lines)
    if functions[function] >= least and lines[line] >= least / 3:
        return heaviest({chain: weight for chain, weight in chains.items() if chain[-1] == line})
    calls = added((outer, weight) for chain, weight in chains.items() for outer in _prefixes(chain))
    return max((chain for chain, weight in calls.items() if weight >= least), key=len, default=())
