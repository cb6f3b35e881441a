"""docs/options.md says what the code does."""

import json
import re
from pathlib import Path

from envprof.options import resolve
from envprof.options.model import DEVICE_KEYS, FIELDS, default, expected

PAGE = (Path(__file__).parents[2] / "docs" / "options.md").read_text(encoding="utf-8")


def rows(heading):
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return [line[2:-2].split(" | ") for line in section.splitlines() if line.startswith("| `")]


def test_reference_matches_the_models():
    documented = {key: (value, accepts.replace("`", "")) for key, value, accepts, _ in rows("Reference")}
    assert documented == {
        f"`{key}`": (f"`{json.dumps(default(key))}`", expected(key)) for key in FIELDS if key != "schedule"
    }


def test_reference_names_each_key_s_devices():
    marked = {
        key.strip("`"): tuple(match[1].split(", "))
        for key, _, _, meaning in rows("Reference")
        if (match := re.match(r"\*\*(.+):\*\*", meaning))
    }
    assert marked == DEVICE_KEYS


def test_every_spelling_means_the_same():
    results = [resolve(text.strip("`")) for text, _ in rows("Spellings")]
    assert len(results) > 5
    for result in results:
        assert (result.options.start, result.options.schedule.active, result.messages) == (True, 5, [])
