import shutil

import envprof
from envprof.reader.run import RunReader
from envprof.store import steps
from envprof.store.folder import RunFolder
from tests.jobs import CHECKOUT, TRAINING
from tests.rules.made_up import log


def test_a_summary_writes_nothing_unless_it_is_asked_to(jobs):
    result = jobs.run(TRAINING, "train(8)", options={"with_stack": True})
    folder = result.run_path / result.process["path"]
    folded = (folder / "stacks.folded").read_bytes()
    for name in ("stacks.folded", "summary.json"):
        (folder / name).unlink()

    def files():
        return {path: path.stat().st_mtime_ns for path in result.run_path.rglob("*")}

    before = files()
    (process,) = RunReader(RunFolder(result.run_path)).summary().processes
    assert (process.steps.count, process.detail.stacks.folded, files()) == (8, None, before)
    (process,) = envprof.load(result.run_path).processes
    assert (result.run_path / process.detail.stacks.folded).read_bytes() == folded


def test_following_a_run_gives_each_step_once_though_its_file_is_compacted(tmp_path):
    run = RunFolder(shutil.copytree(CHECKOUT / "tests" / "formats" / "version-1", tmp_path / "run"))
    folder, reader, rows, seen = run.processes()[0], RunReader(run), log(2000), []
    rows["numbering"] = 1
    assert len(reader.new_steps()) == len(run.processes())
    assert reader.new_steps() == {}
    folder.steps.unlink()  # the stored file has fewer columns than today's rows
    for start in range(0, 2000, 20):
        steps.append(folder.steps, rows[start : start + 20].tobytes(), max_rows=400)
        seen += reader.new_steps()[folder.name]["index"].tolist()
    assert len(steps.read(folder.steps)) <= 400
    assert seen == list(range(2000))
