import os
import sys

import numpy as np
import pytest

from ppl.numerics import (
    Ints,
    _cores,
    address_of,
    intrinsics,
    kernel,
    share_out,
    team_of,
    usable_cores,
)


@kernel()
def count_chunk(job: int, member: int, chunk: int) -> int:
    cells = intrinsics.ints_at(job)
    cells[1 + chunk] += 1
    return 7 * (chunk == cells[0])


@kernel(releases_gil=True)
def lead(team: Ints, cells: Ints, rounds: int) -> int:
    """Jobs of changing sizes. Gives the number of chunks that were not done exactly once."""
    wrong = 0
    for number in range(rounds):
        chunks = number % len(cells)
        status = share_out(team, count_chunk, address_of(cells), chunks)
        if status:
            return -status
        for chunk in range(len(cells) - 1):
            wrong += cells[1 + chunk] != (chunk < chunks)
            cells[1 + chunk] = 0
    return wrong


@pytest.mark.parametrize("size", [1, 2, 9])
def test_a_team_does_each_chunk_once_and_reports_a_failure(size):
    cells = np.zeros(41, int)
    cells[0] = -1
    with team_of(size) as team:
        assert lead(team, cells, 20_000) == 0
        cells[0] = 30
        assert lead(team, cells, 100) == -7


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, np.inf),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "200000 100000"}, 2),
        ("0::/seen/from/outside", {"cpu.max": "300000 100000"}, 3),
        (
            "5:memory:/x\n4:cpu,cpuacct:/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            0.5,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, np.inf),
        (None, {}, np.inf),
    ],
)
def test_the_quota_of_a_container_is_read(groups, files, cores, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert _cores.quota(tmp_path) == cores


def test_the_default_follows_the_quota_unless_python_is_told_a_count(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(_cores, "quota", lambda: 2.5)
    for told, cores in {"default": 3, "": 3, "0": 3, "12": 12}.items():
        monkeypatch.setenv("PYTHON_CPU_COUNT", told)
        assert usable_cores() == cores
    monkeypatch.setitem(sys._xoptions, "cpu_count", "5")
    assert usable_cores() == 5
