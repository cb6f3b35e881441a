"""`%%envprof` in a real kernel."""

import os
import sys
from types import SimpleNamespace

import pytest
from jupyter_client.manager import KernelManager

from tests.jobs import TRAINING


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("notebook"))
    kernel = KernelManager(ip="127.0.0.1")
    kernel.kernel_spec.argv[0] = sys.executable
    kernel.start_kernel(cwd=folder, env={**os.environ, "IPYTHONDIR": folder, "JUPYTER_RUNTIME_DIR": folder})
    client = kernel.client()
    client.start_channels()

    def run(source):
        messages = []
        reply = client.execute_interactive(source, output_hook=messages.append, timeout=200)

        def of(kind):
            return [message["content"] for message in messages if message["msg_type"] == kind]

        return SimpleNamespace(
            number=reply["content"].get("execution_count"),
            error=reply["content"].get("ename"),
            tracebacks=["".join(each["traceback"]) for each in of("error")],
            printed="".join(each["text"] for each in of("stream")),
            shown=[each["data"] for each in of("display_data")],
            value=next((each["data"] for each in of("execute_result")), None),
        )

    try:
        client.wait_for_ready(timeout=200)
        assert run(TRAINING + "\n%load_ext envprof").error is None
        yield run
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


def test_a_cell_runs_as_it_would_and_its_result_appears_under_it(cell):
    loop = "for _ in range(30):\n    model(torch.randn(4, 8)).sum().backward()\n"
    done = cell(f"%%envprof\n\n{loop}    time.sleep(0.02)  # <b>\n    optimizer.step()\nkept = 6\nkept * 7")
    (shown,) = done.shown
    assert (done.error, done.printed, done.value["text/plain"]) == (None, "", "42")
    assert "30 steps" in shown["text/plain"]
    assert f"In[{done.number}]:5 time.sleep(0.02)" in shown["text/plain"]
    assert "<code>time.sleep(0.02)  # &lt;b&gt;</code>" in shown["text/html"]
    assert cell("kept").value["text/plain"] == "6"


@pytest.mark.parametrize(
    "options", ['{"schedule": {"active": 2}, "quiet": true}', "schedule.active=2 quiet=1"]
)
def test_it_takes_the_options_of_the_variable(cell, options):
    assert cell(f"%%envprof {options}\ntrain(8)").shown == []
    windows = cell("import envprof\nenvprof.load('envprof-runs').processes[0].windows[-1].steps")
    assert windows.value["text/plain"] == "[2, 3]"


def test_an_error_in_the_cell_is_the_cells_and_the_result_is_kept(cell):
    done = cell("%%envprof\ntrain(3)\n1 / 0")
    assert (done.error, len(done.tracebacks)) == ("ZeroDivisionError", 1)
    assert "ended by an exception" in done.shown[0]["text/plain"]


@pytest.mark.parametrize(
    ("first_line", "cause"),
    [
        ("%%envprof record_shape=1", "record_shapes"),
        ("%%envprof {", "%%envprof: "),
        ("%envprof", "two percent"),
    ],
)
def test_bad_input_gets_one_line_and_the_cell_does_not_run(cell, first_line, cause):
    done = cell(f"{first_line}\nprint('ran')")
    (line,) = done.printed.splitlines()
    assert (done.error, cause in line) == ("UsageError", True)


def test_a_block_and_its_summary_are_short_to_show(cell):
    cell("import envprof\nwith envprof.profile(quiet=True) as block: train(6)")
    for name in ("block", "block.summary"):
        value = cell(name).value
        assert ("6 steps" in value["text/plain"], len(value["text/plain"]) < 500) == (True, True)
        assert "6 steps" in value["text/html"]
    assert cell("envprof.profile()").value == {"text/plain": "<envprof block: nothing recorded>"}


def test_the_doctor_says_what_to_do_in_a_running_kernel(cell):
    printed = cell("!PROF_OPTIONS=1 {sys.executable} -m envprof doctor").printed
    assert "in a running kernel does not profile its cells; run %load_ext envprof" in printed
