import sys

import pytest

from envprof.cli import main
from envprof.compare import circumstances
from envprof.options import resolve
from tests.report.builders import process


@pytest.mark.parametrize(
    "text",
    [
        '{"start": true, "export": ["wandb", "MLflow", "wandb"]}',
        '{"start": true, "export": "wandb, mlflow"}',
        "start=1 export=wandb,mlflow",
        "export=wandb,mlflow,start=1",
        "start=1 export=wandb+mlflow",
        "start=1 export=[wandb,mlflow]",
    ],
)
def test_the_spellings_of_a_list(text):
    resolved = resolve(text)
    assert (resolved.options.export, resolved.messages) == (["wandb", "mlflow"], [])


@pytest.mark.parametrize("value", ['"comet"', "true", "3", '[["wandb"]]', "{}"])
def test_a_bad_value_exports_nothing_and_names_the_trackers(value):
    resolved = resolve(f'{{"start": true, "export": {value}}}')
    (message,) = resolved.messages
    assert (resolved.options.export, "tensorboard" in message.text) == (None, True)


def test_it_does_not_count_as_a_difference_between_runs():
    sides = [[process(options={"export": [name], "with_stack": name})] for name in ("wandb", "mlflow")]
    assert list(circumstances._differences(sides, circumstances._options)) == ["with_stack"]


def test_the_doctor_names_a_missing_client(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PROF_OPTIONS", "start=1 export=wandb,prometheus")
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert main(["doctor"]) == 1
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "[export-missing]" in line]
    assert "Install envprof[wandb]" in line
