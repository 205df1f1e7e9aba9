"""Each folder of examples/recipes, run on generated data as docs/recipes.md says."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import zarr

ROOT = Path(__file__).parents[2]
RECIPES = ROOT / "examples/recipes"
PAGE = (ROOT / "docs/recipes.md").read_text()


@pytest.fixture
def shell(arrayfs, tmp_path, request):
    """Runs commands in a copy of the recipe that the test is named after."""
    shutil.copytree(RECIPES / request.node.name.removeprefix("test_"), tmp_path, dirs_exist_ok=True)
    for folder in "data", "bin", "tmp":
        (tmp_path / folder).mkdir()
    (tmp_path / "bin/arrayfs").symlink_to(arrayfs.binary)
    path = os.pathsep.join([str(tmp_path / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "TMPDIR": str(tmp_path / "tmp")}
    yield lambda script: subprocess.check_output(script, shell=True, cwd=tmp_path, env=env, timeout=120)
    assert not list((tmp_path / "tmp").iterdir()), "a mount was left behind"


def test_the_page_quotes_the_configs():
    configs = [path.read_text() for path in RECIPES.glob("*/config.toml")]
    blocks = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
    assert blocks and all(any(block in config for config in configs) for block in blocks)


def test_spikes(shell, tmp_path):
    rng, planted = np.random.default_rng(0), []
    for segment in range(11):
        signal = rng.integers(-100, 100, (5000 + 700 * segment, 33), "i2")
        signal[:, 32] = -1000
        for sample in 0, len(signal) - 1:
            signal[sample, 2 * segment] = -900
            planted.append([segment, sample, 2 * segment])
        with h5py.File(tmp_path / f"data/segment_{segment}.nwb", "w") as file:
            file.create_dataset("acquisition/ElectricalSeries/data", data=signal, compression="gzip")
    shell("arrayfs run -- python detect.py {}/recording.bin")
    assert np.loadtxt(tmp_path / "spikes.csv", int, delimiter=",", skiprows=1).tolist() == planted


def test_climate(shell, tmp_path):
    rng, means = np.random.default_rng(0), []
    for month in range(3):
        with netCDF4.Dataset(tmp_path / f"data/t2m_{month}.nc", "w") as file:
            for name, size in ("time", None), ("lat", 36), ("lon", 72):
                file.createDimension(name, size)
            t2m = file.createVariable("t2m", "i2", ("time", "lat", "lon"), zlib=True, fill_value=-32767)
            t2m.scale_factor, t2m.add_offset = 0.01 * (month + 1), 270.0 + month
            t2m[:] = np.ma.masked_greater(rng.uniform(230, 310, (2, 36, 72)), 300)
            means += t2m[:, 18:].mean(axis=(1, 2)).tolist()
    assert shell("arrayfs ls").decode() in PAGE
    printed = shell("gfortran -std=f2008 means.f90 -o means && arrayfs run -- ./means {}")
    assert list(map(float, printed.split())) == pytest.approx([*means, means[2]], rel=1e-7)


def test_movie(shell, tmp_path):
    counts = np.random.default_rng(0).integers(0, 5000, (20, 2, 128, 170), "u2")
    zarr.create_array(tmp_path / "data/movie.zarr", data=counts, chunks=(8, 1, 64, 64))
    shell("./encode.sh")
    frames = np.clip(np.rint((counts[:, 1, :120, :160] - 200.0) / 16), 0, 255).astype("u1")
    assert shell("ffmpeg -nostdin -i movie.mkv -f rawvideo -pix_fmt gray -") == frames.tobytes()


def test_tokens(shell, tmp_path):
    tokens = np.random.default_rng(0).integers(0, 50_257, 200_000)
    for number, shard in enumerate(np.array_split(tokens, 13)):
        np.save(tmp_path / f"data/shard_{number}.npy", shard)
    for name, expected in ("train", tokens[:-1000]), ("val", tokens[-1000:]):
        batch = np.loadtxt(shell(f"arrayfs run -- python batch.py {{}}/{name}.bin").splitlines(), int)
        np.testing.assert_array_equal(batch[:, 1:], expected[batch[:, :1] + np.arange(64)])


def test_cluster(shell, tmp_path):
    field = np.random.default_rng(0).integers(0, 1 << 30, (12, 30, 40))
    zarr.create_array(tmp_path / "data/simulation.zarr", data=field, chunks=(3, 16, 16))
    srun = tmp_path / "bin/srun"
    srun.write_text('#!/bin/sh\nfor n in 0 1; do SLURM_NTASKS=2 SLURM_PROCID=$n "$@" > $n.out & done; wait\n')
    srun.chmod(0o755)
    peaks = np.loadtxt(shell("./job.sh && cat 0.out 1.out").splitlines(), int)
    assert peaks.tolist() == [[step, plane.max()] for step, plane in enumerate(field)]
