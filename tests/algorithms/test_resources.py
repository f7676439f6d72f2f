"""The limits of a container, from cgroup files laid out as the kernel writes them."""

import os
import sys

import proclimits
import pytest

from jaxrl_algorithms import resources

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")

MIB = 1 << 20


def version_1(quota, limit):
    return {
        "cpu.cfs_quota_us": quota or -1,
        "cpu.cfs_period_us": 100_000,
        "memory.limit_in_bytes": limit or 2**63 - 4096,
        "memory.usage_in_bytes": 40 * MIB,
        "memory.stat": f"total_inactive_file {10 * MIB}",
    }


def version_2(quota, limit):
    return {
        "cgroup.controllers": "cpu memory",
        "cpu.max": f"{quota or 'max'} 100000",
        "memory.max": limit or "max",
        "memory.current": 40 * MIB,
        "memory.stat": f"inactive_file {10 * MIB}",
    }


@pytest.fixture(params=[version_1, version_2])
def confine(request, tmp_path, monkeypatch):
    """Puts the process in the group /job/step of a machine with 64 cores, and limits one level."""
    first = request.param is version_1
    kind = "cgroup cgroup rw,cpu,memory" if first else "cgroup2 cgroup2 rw"
    for constant, text in {
        "_PROC_SELF_CGROUP": "4:cpu,memory:/job/step" if first else "0::/job/step",
        "_PROC_SELF_MOUNTINFO": f"30 20 0:26 / {tmp_path}/cgroup rw - {kind}",
        "_SYS_CPU_ONLINE": "0-63",
    }.items():
        (tmp_path / constant).write_text(text + "\n")
        monkeypatch.setattr(f"proclimits._cgroup.{constant}", tmp_path / constant)

    def confine(level, quota, limit, affinity=64):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(affinity))
        for group in ("", "job", "job/step"):
            (folder := tmp_path / "cgroup" / group).mkdir(exist_ok=True)
            limits = (quota, limit) if group == level else (None, None)
            for name, value in request.param(*limits).items():
                (folder / name).write_text(f"{value}\n")
        proclimits.clear_cache()

    yield confine
    proclimits.clear_cache()


@pytest.mark.parametrize("level", ["", "job", "job/step"])
def test_a_limit_at_any_level_counts(confine, level):
    confine(level, 250_000, 100 * MIB)
    assert (resources.cores(), resources.free_host_bytes()) == (3, 70 * MIB)  # cache counts as free


def test_the_machine_and_the_affinity_count_where_they_are_tighter(confine):
    confine("job", None, None)
    assert resources.cores() == 64 and 100 * MIB < resources.free_host_bytes() < 2**50
    confine("job", 800_000, None, affinity=4)
    assert resources.cores() == 4
    confine("job", 10_000, None)
    assert resources.cores() == 1
