from envprof.capture.runtime.cgroups import Cgroups


def groups(tmp_path, membership, files):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    return Cgroups(tmp_path / "membership", tmp_path)


def test_version_2_takes_the_tightest_limit_above_the_process(tmp_path):
    files = {"pod/job/cpu.max": "max 100000", "pod/cpu.max": "150000 100000"}
    files |= {"pod/cpu.stat": "usage_usec 5\nnr_periods 40\nnr_throttled 10"}
    files |= {"pod/job/memory.max": "9000", "pod/job/memory.current": "500"}
    files |= {"pod/memory.max": "1000", "pod/memory.current": "900", "pod/memory.stat": "inactive_file 300"}
    found = groups(tmp_path, "0::/pod/job", files)
    assert (found.cores, found.periods(), found.memory_left_bytes()) == (1.5, (40, 10), 400)


def test_version_1_in_a_container_that_sees_only_its_own_group(tmp_path):
    files = {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}
    files |= {"memory/memory.limit_in_bytes": "1000", "memory/memory.usage_in_bytes": "600"}
    found = groups(tmp_path, "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/", files)
    assert (found.cores, found.memory_left_bytes()) == (2, 400)


def test_no_limit_is_none(tmp_path):
    files = {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}
    files |= {"memory/memory.limit_in_bytes": "9223372036854771712", "memory/memory.usage_in_bytes": "600"}
    for found in (groups(tmp_path, "4:memory:/\n2:cpu:/", files), Cgroups(tmp_path / "absent", tmp_path)):
        assert (found.cores, found.periods(), found.memory_left_bytes()) == (None, None, None)
