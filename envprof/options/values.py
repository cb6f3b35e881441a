"""The kinds of value that options take. Each also accepts text, because templates quote everything."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

PROFILERS = ("pytorch", "simple", "advanced", "legacy", "passthrough")
TRACKERS = ("wandb", "mlflow", "tensorboard", "prometheus")
DEVICE_ALIASES = {"gpu": "cuda", "ascend": "npu"}

_MAX_NUMBER = 10**15
_MAX_RUN_ID_BYTES = 200
_MAX_PATH_CHARS = 4096
_RANK_SPAN = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")


@dataclass(frozen=True)
class Expects:
    """How messages and the docs describe the values that a key takes."""

    text: str


def _word(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _no_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("a boolean is not a number")
    return value


def _off_as_none(value: object) -> object:
    word = _word(value)
    return None if word is False or word in ("", "null", "none", "false", "off") else word


def _whole_if_possible(value: float) -> float:
    return int(value) if value.is_integer() else value


def is_boolean_true(value: object) -> bool:
    return value is True or _word(value) == "true"


def _profiler(value: object) -> str:
    if is_boolean_true(value):
        return "simple"
    word = _word(value)
    if word is None or word is False or word in ("false", "null", "none"):
        return "passthrough"
    if isinstance(word, str) and word in PROFILERS:
        return word
    if isinstance(value, str):
        module, _, name = value.strip().partition(":")
        if all(part.isidentifier() for part in (*module.split("."), *name.split("."))):
            return value.strip()
    raise ValueError("unknown profiler")


def _device(value: object) -> object:
    word = _word(value)
    return DEVICE_ALIASES.get(word, word) if isinstance(word, str) else word


def _output_path(value: object) -> str:
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(path, str) or not path.strip() or len(path) > _MAX_PATH_CHARS:
        raise ValueError("not a path")
    # In JSON, the \t or \n in a Windows path becomes a control character by accident.
    if re.search(r"[\x00-\x1f\x7f]", path):
        raise ValueError("control characters")
    os.fsencode(path)  # raises ValueError if the file system cannot encode it
    return path


def _run_id(value: object) -> str | None:
    if value is None:
        return None
    # A scheduler's job id arrives as a number.
    name = str(value) if type(value) in (int, float) else value
    if (
        not isinstance(name, str)
        or name.strip().lower() in ("", ".", "..", "latest")
        or not name.isprintable()
        or "/" in name
        or "\\" in name
        or len(os.fsencode(name)) > _MAX_RUN_ID_BYTES
    ):
        raise ValueError("not a folder name")
    return name


def rank_spans(ranks: object) -> list[range]:
    """The ranks that `0`, `[0, 8]` or `"0-3,8"` name. Spans are never expanded, so they may be huge."""
    parts = ranks if isinstance(ranks, list | tuple) else [ranks]
    parts = [_whole_if_possible(part) if isinstance(part, float) else part for part in parts]
    if not parts or any(type(part) not in (int, str) for part in parts):
        raise ValueError("not a list of ranks")
    spans = []
    for word in ",".join(map(str, parts)).split(","):
        match = _RANK_SPAN.fullmatch(word.strip())
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span:
            raise ValueError("not a rank or a rising range")
        spans.append(span)
    return spans


def _ranks(value: object) -> Any:
    word = _word(value)
    if word == "all":
        return word
    if isinstance(word, str) and word.startswith("[") and word.endswith("]"):
        word = word[1:-1]
    spans = rank_spans(word)
    if any(len(span) > 1 for span in spans):
        return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)
    if len(spans) == 1 and not isinstance(word, list | tuple):
        return spans[0][0]
    return [span[0] for span in spans]


def _user_code(value: object) -> list[str] | None:
    """Text is split at commas and at `os.pathsep`."""
    if value is None or (isinstance(value, str) and _off_as_none(value) is None):
        return None
    parts = re.split(f"[,{os.pathsep}]", value.strip("[]")) if isinstance(value, str) else value
    if not isinstance(parts, list | tuple):
        raise ValueError("not a list")
    return [_output_path(part).strip() for part in parts] or None


def _export(value: object) -> list[str] | None:
    """Text is split at commas, plus signs and spaces."""
    if not isinstance(value, list | tuple) and _off_as_none(value) is None:
        return None
    parts = re.findall(r"[^\s,+\[\]'\"]+", value) if isinstance(value, str) else value
    if not isinstance(parts, list | tuple) or any(_word(part) not in TRACKERS for part in parts):
        raise ValueError("not a list of trackers")
    return list(dict.fromkeys(str(_word(part)) for part in parts)) or None


_Integer = Annotated[int, Field(le=_MAX_NUMBER)]
_Real = Annotated[float, Field(allow_inf_nan=False, le=_MAX_NUMBER)]
_NUMBER = BeforeValidator(_no_boolean)

Switch = Annotated[bool, BeforeValidator(_word), Expects("true or false")]
Count = Annotated[_Integer, Field(ge=0), _NUMBER, Expects("an integer of 0 or more")]
PositiveCount = Annotated[_Integer, Field(ge=1), _NUMBER, Expects("an integer of 1 or more")]
RowLimit = Annotated[_Integer, Field(ge=-1), _NUMBER, Expects("an integer of 0 or more, or -1 for all")]
AicoreMetrics = Annotated[int, Field(ge=-1, le=6), _NUMBER, Expects("an integer from -1 to 6")]
Mebibytes = Annotated[
    _Real, Field(gt=0), _NUMBER, AfterValidator(_whole_if_possible), Expects("a number of MiB above 0")
]
SlowFactor = Annotated[
    Annotated[_Real, Field(gt=1)] | None, BeforeValidator(_off_as_none), Expects("a factor above 1, or null")
]
PeakFlops = Annotated[
    Annotated[float, Field(allow_inf_nan=False, ge=1e6, le=1e21)] | None,
    BeforeValidator(_off_as_none),
    Expects("a number of FLOP/s such as 312e12, or null"),
]
UserCode = Annotated[
    list[str] | None, BeforeValidator(_user_code), Expects("a list of packages or paths, or null")
]
Export = Annotated[
    list[str] | None, BeforeValidator(_export), Expects(f"any of {', '.join(TRACKERS)}, or null")
]
OutputPath = Annotated[str, BeforeValidator(_output_path), Expects("a folder's path or URL")]
RunId = Annotated[
    str | None, BeforeValidator(_run_id), Expects("one folder name of up to 200 bytes, other than latest")
]
ProfilerName = Annotated[str, BeforeValidator(_profiler), Expects(f"{', '.join(PROFILERS)} or module:Class")]
DeviceName = Annotated[
    Literal["auto", "cpu", "cuda", "xpu", "npu"],
    BeforeValidator(_device),
    Expects("auto, cpu, cuda, xpu or npu"),
]
StepSource = Annotated[
    Literal["auto", "optimizer", "dataloader", "forward", "manual"],
    BeforeValidator(_word),
    Expects("auto, optimizer, dataloader, forward or manual"),
]
Framework = Annotated[
    Literal["time", "all"] | None, BeforeValidator(_off_as_none), Expects("time, all or null")
]
Ranks = Annotated[
    int | list[int] | str,
    BeforeValidator(_ranks),
    Expects('all, a rank, a list such as [0, 8] or ranges such as "0-3,8"'),
]
