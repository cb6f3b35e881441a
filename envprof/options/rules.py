"""Resets the options that the device does not support, and those that need windows when there are none."""

from __future__ import annotations

from collections.abc import Collection

from envprof.messages import Message
from envprof.options.model import DEVICE_KEYS, Options, default

_OPERATOR_KEYS = (
    "record_shapes",
    "profile_memory",
    "with_stack",
    "with_flops",
    "with_modules",
    "profile_communication",
    "aicore_metrics",
    "l2_cache",
)
_WINDOW_KEYS = (*_OPERATOR_KEYS, "profile_framework", "capture_slow")


def apply_device(options: Options, given: Collection[str], device: str, messages: list[Message]) -> Options:
    if options.device not in ("auto", device):
        messages.append(
            Message("device-absent", f"device is {options.device}, which this job lacks; using {device}")
        )
    foreign = [key for key, devices in DEVICE_KEYS.items() if key in given and device not in devices]
    for key in foreign:
        text = f"{key} is for {' and '.join(DEVICE_KEYS[key])} only, and is ignored on {device}"
        messages.append(Message("option-other-device", text))
    return _reset(options, foreign).model_copy(update={"device": device})


def apply_windows(options: Options, messages: list[Message]) -> Options:
    """Switches off what cannot be recorded, so that the resolved options say what the run holds."""
    keys: tuple[str, ...]
    if not options.op_time:
        keys, reason = _WINDOW_KEYS, "op_time is false; remove one of the two"
    elif options.profiler == "simple":
        keys, reason = _WINDOW_KEYS, "the simple profiler has no windows; use profiler pytorch"
    elif options.profiler == "advanced":
        keys, reason = _OPERATOR_KEYS, "the advanced profiler records no operators; use profiler pytorch"
    else:
        return options
    # aicore_metrics=-1 already means off, so it needs no message.
    idle = [key for key in keys if getattr(options, key) not in (default(key), -1)]
    messages += [Message("option-needs-windows", f"{key} is ignored because {reason}") for key in idle]
    return _reset(options, idle)


def _reset(options: Options, keys: Collection[str]) -> Options:
    return options.model_copy(update={key: default(key) for key in keys})
