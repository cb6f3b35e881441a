"""The speed-up that timed turns show, with its interval, and what may be claimed from it."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from envprof.summary.trials import MIN_GAIN, Verdict

MIN_TURNS = 3
# Two processes with the same code differ by about this much for as long as they live, as by where their
# memory lies. No number of turns between the same two shows that.
_PROCESS_NOISE = 0.02
_DISAGREEING = 3  # chance makes the variance between three pairs this many times too large once in 20
_SURE_GAIN = 1.2  # an interval that begins lower must hold for a second pair of processes
_NARROW = 1.3  # the ratio of an interval's ends
_POSSIBLE_GAIN = 1.15
# Student's t for a 95% interval, from each number of degrees of freedom on.
_T = {2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 7: 2.36, 8: 2.31, 9: 2.26, 11: 2.20, 15: 2.13, 25: 2.06}


class Turn(NamedTuple):
    """The same steps, made by each side, one side right after the other."""

    steps: int
    baseline_s: float
    fixed_s: float


class Speedup(NamedTuple):
    factor: float
    low: float
    high: float

    @property
    def verdict(self) -> Verdict:
        if self.low > MIN_GAIN:
            return "gain"
        if self.high < 1 / MIN_GAIN:
            return "slower"
        return "inconclusive" if self.factor > MIN_GAIN or self.high > _POSSIBLE_GAIN else "no-gain"

    @property
    def is_lost(self) -> bool:
        return self.high < MIN_GAIN

    def is_settled(self, pairs: int) -> bool:
        """Whether another pair of processes would add little."""
        if self.verdict != "gain":
            return self.verdict != "inconclusive"
        return self.high / self.low < _NARROW and (pairs > 1 or self.low > _SURE_GAIN)


def estimate(pairs: Sequence[Sequence[Turn]]) -> Speedup | None:
    """`pairs` holds the turns of each pair of processes.

    The factor is a ratio of total times, so a cost that only some steps have counts in full. Its variance is
    the jackknife's over the turns, or that between the pairs if it is larger.
    """
    turns = [turn for pair in pairs for turn in pair]
    if (count := len(turns)) < MIN_TURNS:
        return None
    without_each = [_log_ratio(turns[:at] + turns[at + 1 :]) for at in range(count)]
    of_pairs = [_log_ratio(pair) for pair in pairs if pair]
    variance = (count - 1) * statistics.pvariance(without_each) + _PROCESS_NOISE**2 / len(of_pairs)
    between = statistics.variance(of_pairs) / len(of_pairs) if len(of_pairs) > 1 else 0
    # If the pairs plainly disagree, only they count as observations. Two are given the t of three.
    freedom = max(len(of_pairs) - 1, 2) if between > _DISAGREEING * variance else count - 1
    reach = _t(freedom) * math.sqrt(max(variance, between))
    middle = _log_ratio(turns)
    return Speedup(math.exp(middle), math.exp(middle - reach), math.exp(middle + reach))


def _log_ratio(turns: Sequence[Turn]) -> float:
    return math.log(sum(turn.baseline_s for turn in turns) / sum(turn.fixed_s for turn in turns))


def _t(freedom: int) -> float:
    return _T[max(known for known in _T if known <= freedom)]
