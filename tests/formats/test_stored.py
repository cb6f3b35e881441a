"""What released versions stored must open in this one. Never re-record a folder here: add a new one."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from envprof import cli
from envprof.summary.run import FORMAT_VERSION

RUNS = sorted(Path(__file__).parent.glob("version-*"))
SCHEMA = Path(__file__).parents[2] / "docs" / "summary.schema.json"


@pytest.fixture(params=RUNS, ids=lambda run: run.name)
def run(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "run")


@pytest.fixture
def stored(run):
    return json.loads((run / "summary.json").read_text())


@pytest.fixture
def command(capfd):
    def printed(*arguments):
        assert cli.main(list(map(str, arguments))) == 0
        return capfd.readouterr().out

    return printed


def known_to(stored, found):
    """`found` without the keys that were added after `stored` was written."""
    if isinstance(stored, dict) and isinstance(found, dict):
        return {key: known_to(stored[key], value) for key, value in found.items() if key in stored}
    if isinstance(stored, list) and isinstance(found, list) and len(stored) == len(found):
        return list(map(known_to, stored, found))
    return found


def test_every_format_version_has_a_run():
    assert [run.name for run in RUNS] == [f"version-{number + 1}" for number in range(FORMAT_VERSION)]


def test_a_kept_summary_opens_whole(run, stored, command):
    found = json.loads(command("report", run / "summary.json", "--format", "json"))
    assert known_to(stored, found) == stored | {"format_version": found["format_version"]}


def test_the_figures_can_be_rebuilt_from_what_the_job_recorded(run, stored, command):
    for derived in [*run.rglob("summary.json"), *run.glob("report.*")]:
        derived.unlink()
    found = json.loads(command("report", run, "--format", "json"))
    for key in ("rank", "status", "options", "steps", "windows", "regions", "operators", "detail"):
        before, now = ([process[key] for process in summary["processes"]] for summary in (stored, found))
        assert all(each is not None for each in before), key
        assert known_to(before, now) == before, key
    assert found["findings"][0]["location"] == stored["findings"][0]["location"]


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_every_report_is_made(run, stored, command, form):
    printed = command("report", run, "--format", form)
    assert "addmm" in printed
    assert stored["findings"][0]["location"]["function"] in printed


def test_it_serves_as_a_baseline(run, command):
    found = json.loads(command("compare", run / "summary.json", run, "--format", "json"))
    assert found["measured_change"] == 0


def test_the_schema_is_current():
    generated = subprocess.check_output([sys.executable, "-m", "envprof.summary"], text=True)
    assert json.loads(SCHEMA.read_text()) == json.loads(generated), "run make schema"


def test_the_schema_accepts_a_real_summary_and_refuses_a_wrong_one(stored):
    validator = jsonschema.Draft202012Validator(json.loads(SCHEMA.read_text()))
    validator.validate(stored)
    stored["processes"][0]["steps"]["count"] = "many"
    assert not validator.is_valid(stored)
