"""The scripts in the recipes of docs/ci.md, run as a CI service runs them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

PAGE = Path(__file__).parents[2] / "docs" / "ci.md"


def scripts(service):
    """The ones that keep the baseline and that compare."""
    github, gitlab = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", PAGE.read_text(), re.DOTALL))
    if service == "gitlab":
        return gitlab["train"]["script"][-1], gitlab["train"]["script"][-1]
    steps = {step.get("name"): step.get("run") for step in github["jobs"]["train"]["steps"]}
    return steps["Keep the baseline"], steps["Compare"]


@pytest.mark.parametrize("service", ["github", "gitlab"])
def test_a_regression_fails_the_job_and_leaves_its_report(simulate, command, tmp_path, service):
    def run(script, policy):
        environ = {
            **os.environ,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PROFILE": "true",
            "BASELINE_POLICY": policy,
            "GITHUB_STEP_SUMMARY": "step.md",
        }
        return subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environ, timeout=120).returncode

    keep, compare = scripts(service)
    base = simulate("envprof-runs/main")
    command("report", base, "--format", "json", "--output", base / "summary.json")
    assert run(compare, "pull") == 0  # there is no baseline yet
    assert run(keep, "pull-push") == 0
    simulate("envprof-runs/branch", times={"data": 3})
    assert run(compare, "pull") == 1
    assert "Slower: step time" in (tmp_path / "comparison.html").read_text()
    if service == "github":
        assert (tmp_path / "step.md").read_text().startswith("### Slower")
