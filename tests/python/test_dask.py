"""The Dask example, run as a user would, on a cluster of several processes."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import zarr
from distributed import LocalCluster

EXAMPLE = Path(__file__).parents[2] / "examples/dask_mount.py"
DATA = np.random.default_rng(0).integers(0, 4000, (64, 200, 200), "u2")


def test_each_chunk_is_fetched_once_in_all(arrayfs, web, tmp_path, monkeypatch):
    zarr.create_array(tmp_path / "a.zarr", data=DATA, chunks=(4, 32, 32))
    config = arrayfs.config(f"""
        sources.a.path = "{web.url}/a.zarr"
        views.v = {{ source = "a", slice = "6:, ::-1, 40:", transpose = [1, 0, 2] }}
    """)
    monkeypatch.setenv("PATH", str(arrayfs.binary.parent), prepend=os.pathsep)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=3, threads_per_worker=2, **loopback) as cluster:
        mean = subprocess.check_output([sys.executable, EXAMPLE, cluster.scheduler_address, config, "v"])

    assert float(mean) == pytest.approx(DATA[6:, :, 40:].mean(), rel=1e-12)
    fetches = Counter(path for path, _ in web.requests)
    needed = [f"a.zarr/c/{t}/{y}/{x}" for t in range(1, 16) for y in range(7) for x in range(1, 7)]
    assert {path: count for path, count in fetches.items() if "/c/" in path} == dict.fromkeys(needed, 1)
    assert fetches["a.zarr/zarr.json"] >= 3, "not every worker mounted"
    assert not list(tmp_path.glob("arrayfs-*")), "a mount was left behind"
