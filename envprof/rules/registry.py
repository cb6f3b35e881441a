"""The `rule` decorator, with which each file in this package declares its rule."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Literal, NamedTuple

from envprof.analysis.evidence import Evidence, Need
from envprof.summary.findings import Finding

Find = Callable[[Evidence], Iterable[Finding]]
Supersedes = Callable[[Finding, Finding], bool]
PeerWait = Literal["host", "device"]


class Rule(NamedTuple):
    id: str
    find: Find
    needs: Collection[Need]
    host_time: bool
    peer_wait: PeerWait | None
    supersedes: Supersedes | None
    order: int
    per_segment: bool


RULES: dict[str, Rule] = {}


def rule(
    id: str,
    *,
    needs: Collection[Need],
    host_time: bool = False,
    peer_wait: PeerWait | None = None,
    supersedes: Supersedes | None = None,
    order: int = 0,
    per_segment: bool = False,
) -> Callable[[Find], Find]:
    """Declares the rule for the findings with this id.

    needs: the rule runs only on evidence that has all of these. With "device", it only informs where no
        steps are marked.
    host_time: it judges the host's time, so it only informs where the device's idle time is unknown.
    peer_wait: a wait for another rank can look like this finding, on the host's clock or on the device's.
    supersedes: given one of its findings and another rule's, says whether the second is to be dropped.
    order: below -1, its findings come before all others, and at -1 before those of their severity.
        Above 0, they come last among those that only inform.
    per_segment: it looks for a change over time, which a new model would fake, so it judges segments apart.
    """

    def register(find: Find) -> Find:
        RULES[id] = Rule(id, find, needs, host_time, peer_wait, supersedes, order, per_segment)
        return find

    return register
