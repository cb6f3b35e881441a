"""Everything that the estimate assumes. Spreads are standard deviations of a logarithm: 0.1 is about 10%."""

from __future__ import annotations

CONFIDENCE = 0.9  # of the interval, so each end is wrong once in twenty
FAIL_CHANCE = 0.85  # a gate fails if the new side is `slower`, and above the limit with this chance
SAME_WITHIN = 0.05  # without a limit, a change this small either way is `same`
MIN_CHANGE = 0.01  # `slower` and `faster` need an interval beyond this

# Noise between two runs of the same code.
DRIFT = 0.14  # of the machine's speed
FELT_SHARE = 0.8  # the job slows by this much of what the calibration loop does, as it also waits for memory
DRIFT_PER_QUEUEING = 0.4  # and more, for the share of the time that other programs held the core
MAX_DRIFTS = 3.5  # the machine is never credited with more than this many times its drift
OTHER_MACHINE_DRIFT = 0.8
PHASE_NOISE = 0.02  # of one phase against the others, at the same speed
PHASE_NOISE_PER_DRIFT = 0.18  # and more, the more the speeds differ: phases do not all slow down alike
PHASE_NOISE_PER_QUEUEING = 0.15  # and more, the harder it is to tell which phase lost its core
OTHER_MACHINE_PHASE_NOISE = 0.3
PHASE_NOISE_US = 8  # which makes a short phase a poor witness
WILD_CHANCE = 0.05  # that all this phase noise is
WILD_FACTOR = 3  # times as large
STEP_NOISE = 0.1  # of one step, until the run has enough steps to show its own
EVALUATION_NOISE = 0.1  # of all evaluation against the steps, which ran at other moments
DEVICE_DRIFT = 0.025  # of a device that is busy nearly all the time

# Changes to the code.
CHANGE_ODDS = 0.06  # that a given phase, or group of phases, has changed
SUSPECT_ODDS = 50  # the same, once operators, FLOPs or settings show that it has other work to do
CHANGE_SPREAD = 0.4
SLIGHT_CHANGE = 0.008  # that any phase may have had, unnoticed
