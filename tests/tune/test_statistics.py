"""The interval, the verdicts and the comparison of losses, on built numbers."""

import math
import random

import pytest

from envprof.tune import agreement, speedup
from envprof.tune.speedup import Speedup, Turn


def pair(chance, factor):
    """Ten turns on a machine that swings between two speeds and sometimes stalls."""
    turns, slowness, luck = [], 1.0, math.exp(chance.gauss(0, 0.02))

    def took(seconds):
        nonlocal slowness
        slowness = 2.5 - slowness if chance.random() < 0.15 else slowness
        return seconds * slowness * math.exp(chance.gauss(0, 0.04)) + 0.1 * (chance.random() < 0.03)

    for number in range(10):
        if number % 2:
            fixed_s, baseline_s = took(0.3 * luck / factor), took(0.3)
        else:
            baseline_s, fixed_s = took(0.3), took(0.3 * luck / factor)
        turns.append(Turn(5, baseline_s, fixed_s))
    return turns


def settled(chance, factor):
    pairs = [pair(chance, factor)]
    while len(pairs) < 3 and not speedup.estimate(pairs).is_settled(len(pairs)):
        pairs.append(pair(chance, factor))
    return speedup.estimate(pairs)


def test_a_fix_that_does_nothing_is_almost_never_a_gain():
    chance = random.Random(0)
    assert sum(settled(chance, 1).verdict == "gain" for _ in range(500)) <= 2


@pytest.mark.parametrize("factor", [1.3, 3])
def test_a_real_gain_is_found_and_lies_in_its_interval(factor):
    chance = random.Random(1)
    found = [settled(chance, factor) for _ in range(300)]
    assert sum(each.verdict == "gain" for each in found) >= 285
    assert sum(each.low <= factor <= each.high for each in found) >= 270


def test_a_cost_that_only_some_turns_have_counts_in_full():
    turns = [Turn(1, 5.0 if number % 5 == 0 else 1.0, 1.0) for number in range(10)]
    assert speedup.estimate([turns]).factor == pytest.approx(1.8)


def test_steady_turns_of_one_pair_cannot_prove_a_small_gain():
    assert speedup.estimate([[Turn(1, 1.07, 1)] * 10]).verdict == "inconclusive"


def test_pairs_that_disagree_widen_the_interval():
    assert speedup.estimate([[Turn(1, 1.3, 1)] * 10, [Turn(1, 1.0, 1)] * 10]).verdict == "inconclusive"


def test_two_turns_give_no_estimate():
    assert speedup.estimate([[Turn(1, 9, 1)] * 2]) is None


@pytest.mark.parametrize(
    ("found", "verdict", "is_settled"),
    [
        (Speedup(1.5, 1.4, 1.6), "gain", True),
        (Speedup(1.12, 1.06, 1.18), "gain", False),
        (Speedup(3, 2, 4.5), "gain", False),
        (Speedup(1.2, 1.05, 1.37), "inconclusive", False),
        (Speedup(1.0, 0.7, 1.4), "inconclusive", False),
        (Speedup(1.0, 0.94, 1.06), "no-gain", True),
        (Speedup(0.5, 0.4, 0.6), "slower", True),
    ],
)
def test_verdicts_after_one_pair(found, verdict, is_settled):
    assert (found.verdict, found.is_settled(1)) == (verdict, is_settled)


def losses(factor=1.0):
    return {step: [factor * 2 / (step + 1)] for step in range(10)}


@pytest.mark.parametrize(
    ("baselines", "fixed", "expected"),
    [
        ([losses(), losses()], losses(), "identical"),
        ([losses(), losses()], losses(1 + 1e-6), "close"),
        ([losses(), losses()], losses(1.01), "changed"),
        ([losses(), losses(1.002)], losses(1.005), "close"),
        ([losses(), losses(1.2)], losses(1.1), "unknown"),
        ([losses(), losses(1.2)], losses(5), "changed"),
        ([losses(), losses()], losses() | {4: [math.nan]}, "changed"),
        ([losses(), losses()], losses() | {4: [0.4, 0.4]}, "changed"),
        ([losses(math.nan)], losses(math.nan), "unknown"),
        ([losses(0)], losses(), "changed"),
        ([{}], {}, "unknown"),
    ],
)
def test_losses_are_judged_against_the_baselines_own_spread(baselines, fixed, expected):
    assert agreement.judge(baselines, fixed) == expected


def test_lower_precision_is_a_change_however_small():
    assert agreement.judge([losses()], losses(1 + 1e-6), lowers_precision=True) == "changed"
