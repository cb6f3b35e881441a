"""A rank that waits for another sees a stall or a slowdown of its own. Its advice would mislead."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from envprof.rules.registry import RULES, PeerWait
from envprof.summary.findings import Finding
from envprof.summary.live import Pace
from envprof.summary.run import Process


def without_peer_waits(
    findings: Sequence[Finding], ranks: Mapping[int, Process], straggler: Finding | None
) -> list[Finding]:
    slow = _ranks(straggler) if straggler else set()
    paces = {rank: p.live.pace for rank, p in ranks.items() if p.live and p.live.pace}
    waits = [
        _wait_kind(found) == "host" and _at_wait(found, paces.get(found.rank or 0)) for found in findings
    ]
    causes = [found for found, at_wait in zip(findings, waits, strict=True) if not at_wait]
    kept = []
    for found, at_wait in zip(findings, waits, strict=True):
        only_waiters = bool(slow) and found.rank in paces and not slow & _ranks(found)
        if at_wait:
            explained = any(cause.id == found.id and not _ranks(cause) >= _ranks(found) for cause in causes)
            if not slow and not explained:
                advice = (
                    "This line waits for the other ranks: see what they do meanwhile, or meet less often."
                )
                kept.append(replace(found, advice=advice))
        elif only_waiters and straggler and _wait_kind(found) == "device":
            advice = f"Much of this is the wait for rank {straggler.rank}."
            kept.append(replace(found, severity="info", advice=advice))
        elif not (only_waiters and _may_be_wait(found, ranks[found.rank or 0], paces[found.rank or 0])):
            kept.append(found)
    return kept


def _wait_kind(finding: Finding) -> PeerWait | None:
    return RULES[finding.id].peer_wait if finding.id in RULES else None


def _ranks(finding: Finding) -> set[int | None]:
    return {finding.rank, *finding.other_ranks}


def _at_wait(finding: Finding, pace: Pace | None) -> bool:
    return pace is not None and finding.location in pace.waits_at


def _may_be_wait(finding: Finding, process: Process, pace: Pace) -> bool:
    """Its line does not rule that out. On a device, any line that needs a result may be waiting."""
    if _wait_kind(finding) != "host":
        return False
    if finding.location is None or process.device != "cpu":
        return True
    # More time than the rank has work on that line, as at a call of backward().
    own_us = sum(line.step_us for line in pace.lines if finding.location in line.chain)
    return own_us < (finding.share or 0) * pace.step_us / 2
