"""How far the replay of each public device trace is from the trace's measured time.

python -m benchmarks.replay [FOLDER]
"""

import sys
from pathlib import Path

from envprof.reader.load import load_summary

shared = Path(sys.argv[1] if sys.argv[1:] else Path(__file__).resolve().parents[2] / "shared")
traces = [path for path in (shared / "traces").iterdir() if path.is_dir()]
for trace in sorted([*traces, *(shared / "efficiency/faults").glob("*.json.gz")]):
    if "expected" not in trace.name:
        paths = [each.critical_path for each in load_summary([trace]).processes if each.critical_path]
        worst = max((path.error for path in paths), key=abs, default=None)
        print(f"{trace.name:36}{'no replay' if worst is None else f'{worst:+.2%}'}")
