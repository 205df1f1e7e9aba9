"""Times views of many layouts through each interface, beside the libraries that read the same data."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import netCDF4
import numpy as np
import tensorstore
import zarr
from datasets import Array, Dataset
from mounting import READERS, Clock, Keys, cat, configure, median_seconds, mounted


@dataclass
class Case:
    """`views` say to arrayfs what `index` and then `finish` say to a library."""

    name: str
    data: Dataset
    views: list[Keys] = field(default_factory=lambda: [{}])
    index: Any = ...
    finish: Callable[[Any], Any] = lambda values: values
    source: Keys = field(default_factory=dict)


def cases(data: dict[str, Dataset], folder: Path) -> Iterator[Case]:
    rng, at = np.random.default_rng(0), np.s_

    def transposed(name: str, dataset: str, *axes: int) -> Case:
        return Case(name, data[dataset], [{"transpose": axes}], finish=lambda a: a.transpose(axes))

    def saved(name: str, indices: Array) -> str:
        np.save(folder / f"{name}.npy", indices)
        return f"@{name}.npy"

    field_, frames, traces, table = (
        data[n] for n in ("field.zarr", "frames.zarr", "traces.zarr", "table.npy")
    )
    yield Case("zarr zstd f4: scan", field_)
    yield Case("zarr zstd f4: stride", field_, [{"slice": ":, ::2, ::2"}], at[:, ::2, ::2])
    yield Case("zarr zstd f4: Fortran order", field_, [{"order": "F"}], finish=np.transpose)
    yield Case("zarr zstd f4: to float16", field_, [{"dtype": "f2"}], finish=lambda a: a.astype("f2"))
    points = np.stack([rng.integers(0, n, 1_000_000) for n in field_.shape])
    yield Case(
        "zarr zstd f4: 1M points", field_, [{"points": saved("points", points.T)}], ..., lambda a: a[*points]
    )
    yield Case("zarr lz4 u2: scan", frames)
    yield transposed("zarr lz4 u2: transpose", "frames.zarr", 1, 2, 0)
    yield Case("zarr lz4 u2: box", frames, [{"slice": ":, 100:200, 100:600"}], at[:, 100:200, 100:600])
    order = rng.permutation(frames.shape[0])
    yield Case("zarr lz4 u2: shuffled frames", frames, [{"slice": saved("order", order)}], order)
    scaled = {"dtype": "f4", "scale": 0.5}
    yield Case("zarr lz4 u2: scaled to f4", frames, [scaled], finish=lambda a: a * np.float32(0.5))
    yield transposed("zarr lz4 u1: transpose", "bytes.zarr", 2, 1, 0)
    yield transposed("zarr lz4 c16: transpose", "complex.zarr", 0, 2, 1)
    yield transposed("zarr lz4 RGB: to planes", "rgb.zarr", 0, 3, 1, 2)
    yield Case("zarr shards, 4 kB chunks: scan", data["tiny.zarr"])
    yield Case("zarr 70 MB chunks: scan", data["huge.zarr"])
    channels = np.sort(rng.choice(256, 64, replace=False))
    yield Case("zarr lz4 i2: 64 channels", traces, [{"slice": f":, {channels.tolist()}"}], at[:, channels])
    regrouped: list[Keys] = [{"reshape": [-1, 8, 32]}, {"slice": ":, ::2, 8:24"}]
    yield Case(
        "zarr lz4 i2: reshape, slice", traces, regrouped, ..., lambda a: a.reshape(-1, 8, 32)[:, ::2, 8:24]
    )
    items = traces.shape[0] // 500
    lengths = [500] * items + [traces.shape[0] % 500]
    yield Case(
        "zarr lz4 i2: ragged items", traces, [{"slice": ":-1"}], at[: items * 500], source={"ragged": lengths}
    )
    yield Case("HDF5 gzip u2: scan", data["volume.h5"])
    yield Case(
        "HDF5 gzip u2: stride",
        data["volume.h5"],
        [{"slice": "::3, ::2, ::2"}],
        ...,
        lambda a: a[::3, ::2, ::2],
    )
    yield transposed("NetCDF-4 f4: transpose", "climate.nc", 1, 2, 0)
    yield Case("NetCDF-3 f4: reversed", data["classic.nc"], [{"slice": ":, ::-1"}], ..., lambda a: a[:, ::-1])
    yield Case("npy f4: scan", table)
    yield transposed("npy f4: transpose", "table.npy", 1, 0)
    rows = rng.integers(0, table.shape[0], table.shape[0] // 2)
    yield Case("npy f4: random rows", table, [{"slice": saved("rows", rows)}], rows)
    yield Case("npy f8: from Fortran order", data["fortran.npy"])
    yield Case("npy files i2: join", data["files"], source={"stack": 0})
    yield Case(
        "npy files i2: join on last axis",
        data["files"],
        [{}],
        ...,
        lambda a: np.moveaxis(a, 0, 2),
        {"stack": 2},
    )


def libraries(case: Case) -> dict[str, Callable[[], Any]]:
    """Each opens the store and reads the case's index."""
    path, index = case.data.path, case.index

    def by_zarr(pipeline: str) -> Any:
        with zarr.config.set({"codec_pipeline.path": pipeline}):
            return zarr.open_array(path, mode="r")[index]

    def by_tensorstore() -> Any:
        driver = "zarr3" if (path / "zarr.json").exists() else "zarr"
        return (
            tensorstore.open({"driver": driver, "kvstore": f"file://{path}/"}).result()[index].read().result()
        )

    def by_h5py() -> Any:
        with h5py.File(path) as file:
            return file["a"][index]

    def by_netcdf() -> Any:
        with netCDF4.Dataset(path) as file:
            file.set_auto_maskandscale(False)
            return file["a"][index]

    def by_numpy() -> Any:
        if path.is_dir():
            return np.stack([np.load(path / f"{n}.npy", mmap_mode="r") for n in range(case.data.shape[0])])
        return np.load(path, mmap_mode="r")[index]

    if path.suffix == ".zarr":
        return {
            "zarr-python": partial(by_zarr, "zarr.core.codec_pipeline.BatchedCodecPipeline"),
            "zarrs": partial(by_zarr, "zarrs.ZarrsCodecPipeline"),
            "TensorStore": by_tensorstore,
        }
    if path.suffix == ".nc":
        return {"netCDF4": by_netcdf} | ({"h5py": by_h5py} if h5py.is_hdf5(path) else {})
    return {"h5py": by_h5py} if path.suffix == ".h5" else {"NumPy": by_numpy}


def measure(case: Case, folder: Path, runs: int) -> tuple[dict[str, float], dict[str, float]]:
    """The seconds of each interface, and of each library. Every result through a mount is checked."""
    expected = np.ascontiguousarray(case.finish(case.data.values[case.index]))
    path = case.data.path / "*.npy" if "stack" in case.source else case.data.path
    config = configure(folder, {"path": path, **case.source}, *case.views)
    out = np.ones_like(expected)
    names = [f"v/{n}.bin" for n in range(len(expected) // 500)] if "ragged" in case.source else ["v.bin"]

    def through_mount(reader: Callable[[list[Path], memoryview], None], clock: Clock) -> None:
        with mounted(config, clock) as point:
            reader([point / name for name in names], out.reshape(-1).view("u1").data)
        if not np.array_equal(out, expected):
            raise RuntimeError(f"{case.name}: wrong values")
        out.fill(1)

    def through_library(read: Callable[[], Any], _: Clock) -> None:
        """A library is done once it has the values in one C-order array in memory."""
        values = case.finish(read())
        if isinstance(values, np.memmap) or not values.flags.c_contiguous:
            np.copyto(out, values)

    ours: dict[str, Callable[[Clock], object]] = {
        name: partial(through_mount, by) for name, by in READERS.items()
    }
    if names == ["v.bin"]:
        ours["cat"] = lambda _: cat(config)
    theirs = {name: partial(through_library, read) for name, read in libraries(case).items()}
    seconds = median_seconds({**ours, **theirs}, runs)
    return {name: seconds[name] for name in ours}, {name: seconds[name] for name in theirs}


def report(data: dict[str, Dataset], folder: Path, runs: int, words: list[str]) -> None:
    columns, ratios = [*READERS, "cat"], []
    print(f"| case | {' | '.join(columns)} | best library | its time over `read` |")
    print("|---|" + "--:|" * (len(columns) + 2))
    for case in cases(data, folder):
        if any(word in case.name for word in words):
            ours, theirs = measure(case, folder, runs)
            best = min(theirs, key=theirs.__getitem__)
            ratios.append(theirs[best] / ours["read"])
            cells = [f"{ours[name] * 1000:.0f}" if name in ours else "" for name in columns]
            library = f"{best} {theirs[best] * 1000:.0f}"
            print(f"| {case.name} | {' | '.join(cells)} | {library} | {ratios[-1]:.2f} |", flush=True)
    print(f"\nTimes are in ms. The geometric mean is {statistics.geometric_mean(ratios):.2f}.\n")
