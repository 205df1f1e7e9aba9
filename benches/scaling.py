"""Times what should not grow, or should grow in step: mounting, planning, threads, size, and writing."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from datasets import Dataset
from mounting import Clock, Keys, cat, configure, median_seconds, mounted, peak_memory


def row(name: str, seconds: float, note: str = "") -> None:
    print(f"| {name} | {seconds * 1000:.0f} | {note} |", flush=True)


def mount_and_read(name: str, config: Path, runs: int, read: Callable[[Path], object]) -> None:
    peaks = []

    def job(clock: Clock) -> None:
        with mounted(config, clock) as point:
            read(point / "v.bin")
            clock.stop()
            peaks.append(peak_memory(point))

    row(name, median_seconds({name: job}, runs)[name], f"peak memory {max(peaks) / 1e6:.0f} MB")


def last_page(path: Path) -> None:
    with path.open("rb", buffering=0) as file:
        file.seek(-4096, os.SEEK_END)
        file.read(4096)


def whole(path: Path) -> None:
    subprocess.run(["dd", f"if={path}", "of=/dev/null", "bs=1M", "status=none"], check=True)


def planning(folder: Path, runs: int) -> None:
    petabyte = {"path": folder / "petabyte.zarr"}
    zarr.create_array(petabyte["path"], shape=(100_000,) * 3, chunks=(64,) * 3, dtype="u1", overwrite=True)
    np.save(folder / "list.npy", np.random.default_rng(0).integers(0, 100_000, 1_000_000))
    slab = {"offset": [0] * 3, "count": [20_000] * 3, "stride": [5] * 3, "block": [2] * 3}
    other = {"offset": [1] * 3, "count": [14_000] * 3, "stride": [7] * 3, "op": "xor"}
    tried: list[tuple[str, Keys, Callable[[Path], object]]] = [
        ("a list of a million, read whole", {"slice": "0, 0, @list.npy"}, whole),
        ("a hyperslab of a petabyte, one page", {"hyperslab": slab}, last_page),
        ("two hyperslabs of a petabyte combined, one page", {"hyperslabs": [slab, other]}, last_page),
    ]
    for name, view, read in tried:
        mount_and_read(name, configure(folder, petabyte, view), runs, read)

    (folder / "days").mkdir()
    for day in range(10_000):
        np.save(folder / f"days/{day}.npy", np.full((4, 256), day, "i4"))
    joined = configure(folder, {"path": "days/*.npy", "concat": 0}, {})
    mount_and_read("a join of 10,000 files, one page", joined, runs, last_page)


def threads(data: Dataset, folder: Path, runs: int) -> None:
    def job(count: int, _: Clock) -> None:
        cat(configure(folder, {"path": data.path}, {}, threads=count))

    seconds = median_seconds({"one": partial(job, 1), "two": partial(job, 2)}, runs)
    name = data.path.name.rsplit("-", 1)[1]
    row(
        f"`cat` of {name} on two threads",
        seconds["two"],
        f"{seconds['one'] / seconds['two']:.2f}x one thread",
    )


def size(data: Dataset, folder: Path, runs: int) -> None:
    for copies in 1, 10:
        config = configure(folder, {"path": [data.path] * copies, "concat": 0}, {})
        mount_and_read(f"a scan of {copies * data.values.nbytes / 1e6:.0f} MB", config, runs, whole)


def writing(data: Dataset, folder: Path, runs: int) -> None:
    store, flat, values = folder / "written.zarr", folder / "flat", data.values
    values.tofile(flat)
    config = configure(folder, {"path": store}, {"writable": True})

    def fresh(clock: Clock) -> zarr.Array[Any]:
        shutil.rmtree(store, ignore_errors=True)
        array = zarr.create_array(store, shape=values.shape, chunks=(20, 90, 180), dtype=values.dtype)
        os.sync()
        clock.restart()
        return array

    def by_dd(clock: Clock) -> None:
        array = fresh(clock)
        with mounted(config, clock) as point:
            command = ["dd", f"if={flat}", f"of={point}/v.bin", "bs=1M", "conv=notrunc,fsync", "status=none"]
            subprocess.run(command, check=True)
        if not np.array_equal(array[...], values):
            raise RuntimeError("wrong values were written")

    def by_zarr(clock: Clock) -> None:
        fresh(clock)[...] = values
        os.sync()

    seconds = median_seconds({"dd": by_dd, "zarr": by_zarr}, runs)
    note = f"zarr-python and `sync` take {seconds['zarr'] * 1000:.0f}"
    row(f"`dd conv=fsync` of {values.nbytes / 1e6:.0f} MB into zstd Zarr", seconds["dd"], note)


def report(data: dict[str, Dataset], folder: Path, runs: int) -> None:
    print("| job, mount included | ms | |\n|---|--:|---|")
    mount_and_read(
        "one page of an HDF5 file", configure(folder, {"path": data["volume.h5"].path}, {}), runs, last_page
    )
    planning(folder, runs)
    for name in "field.zarr", "volume.h5":
        threads(data[name], folder, runs)
    size(data["field.zarr"], folder, runs)
    writing(data["field.zarr"], folder, runs)
