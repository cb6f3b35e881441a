from envprof.report.html.heat import heat_map
from envprof.summary.live import Live, Pace
from tests.report.builders import ranks, stall


def in_lockstep(count, slow):
    """Every step takes 20 ms. The `slow` rank loads data for the 8 ms in which the others wait."""
    summary = ranks(count)
    for each in summary.processes:
        data_us, waiting_us = (9000, 1000) if each.rank == slow else (1000, 9000)
        own_us = {"data": data_us, "forward": 10_000}
        each.live = Live(
            pace=Pace(source="clocks", steps=39, step_us=20_000, waiting_us=waiting_us, own_us=own_us)
        )
    return summary


def test_a_stragglers_cause_is_coloured_and_the_others_wait_is_not():
    summary = in_lockstep(2, slow=1)
    summary.findings = [stall(id="straggler", rank=1)]
    found = heat_map(summary)
    assert found.columns == ["step", "data", "forward", "waiting"]
    assert [patch.text for patch in found.rows[1].patches] == ["20.0 ms", "9.00 ms", "10.0 ms", "1.00 ms"]
    coloured = [[patch.shade * (not patch.is_effect) for patch in row.patches] for row in found.rows]
    assert coloured == [[0, 0, 0, 0], [0, 3, 0, 0]]


def test_a_group_shows_the_rank_that_stands_out_though_all_steps_are_equal():
    assert heat_map(in_lockstep(128, slow=70)).notable_ranks == [70]
