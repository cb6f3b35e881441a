"""Budgets on `envprof report`."""

import pytest


@pytest.mark.parametrize(
    ("flag", "limit", "status", "said"),
    [
        ("--max-step-time", "12ms", 0, ""),
        ("--max-step-time", "0.008 s", 1, "over the limit of 8.00 ms. [budget-step-time]"),
        ("--max-step-time", "0us", 1, "[budget-step-time]"),
        ("--max-memory", "290MiB", 0, ""),
        ("--max-memory", "290mb", 1, "peak memory is 300 MB, over the limit of 290 MB. [budget-memory]"),
        ("--max-step-time", "12", 2, "such as 250ms"),
        ("--max-memory", "2G", 2, "such as 800MB"),
        ("--max-device-memory", "1GB", 2, "has no peak device memory"),
        ("--fail-on", "warning", 0, ""),
        ("--fail-on", "error", 2, "invalid choice"),
    ],
)
def test_limits(simulate, command, flag, limit, status, said):
    found, out, err = command("report", simulate(), flag, limit)
    assert found == status
    assert said in err if said else err == ""
    assert status == 2 or "envprof: run" in out


def test_a_finding_fails_its_own_severity_and_those_below(simulate, command):
    run = simulate(times={"data": 6})
    status, _, err = command("report", run, "--fail-on", "warning")
    assert (status, "(input-bound)" in err, "[budget-finding]" in err) == (1, True, True)
    assert [command("report", run, "--fail-on", least)[0] for least in ("info", "critical")] == [1, 0]


def test_the_worst_rank_counts(simulate, command):
    for rank, memory in enumerate((10**8, 10**9)):
        run = simulate("job", rank=rank, world_size=2, memory=memory)
    status, _, err = command("report", run, "--max-memory", "500MB")
    assert (status, "on rank 1" in err) == (1, True)


@pytest.mark.parametrize(
    "flaw", [{"count": 0}, {"count": 4}, {"status": "failed"}, {"rank": 0, "world_size": 2}], ids=str
)
def test_a_run_that_cannot_be_checked_never_passes(simulate, command, flaw):
    run = simulate(**flaw)
    assert command("report", run)[0] == 0
    assert command("report", run, "--fail-on", "critical")[0] == 2
