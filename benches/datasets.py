"""The arrays that the benchmark reads, each written by its format's own library."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import netCDF4
import numcodecs
import numpy as np
import numpy.typing as npt
import zarr

Array = npt.NDArray[Any]
Writer = Callable[[Path, Array], object]


@dataclass
class Dataset:
    """A store on disk, made on first use and kept for later runs."""

    file: Path
    shape: tuple[int, ...]
    dtype: str
    write: Writer

    @cached_property
    def values(self) -> Array:
        """Slow waves with a few bits of noise, which compress to about a half, as measurements do."""
        noise = np.random.default_rng(self.shape).integers(0, 24, self.shape, dtype="u1")
        waves = sum(np.ix_(*[(40 + 40 * np.cos(np.arange(n) / 50)).astype("u2") for n in self.shape]))
        values: Array = (noise + waves).astype(self.dtype)
        return values / 4 if values.dtype.kind == "f" else values

    @cached_property
    def path(self) -> Path:
        written = self.file.with_name(self.file.name + ".written")
        if not written.exists():
            self.write(self.file, self.values)
            written.touch()
        return self.file


def as_zarr(chunks: tuple[int, ...], **options: Any) -> Writer:
    return lambda path, values: zarr.create_array(path, data=values, chunks=chunks, overwrite=True, **options)


def as_blosc_zarr(chunks: tuple[int, ...]) -> Writer:
    return as_zarr(chunks, zarr_format=2, compressors=numcodecs.Blosc("lz4"))


def as_hdf5(chunks: tuple[int, ...]) -> Writer:
    def write(path: Path, values: Array) -> None:
        with h5py.File(path, "w") as file:
            file.create_dataset("a", data=values, chunks=chunks, compression="gzip", shuffle=True)

    return write


def as_netcdf(kind: Any, **options: Any) -> Writer:
    def write(path: Path, values: Array) -> None:
        with netCDF4.Dataset(path, "w", format=kind) as file:
            dims = [file.createDimension(f"d{axis}", n) for axis, n in enumerate(values.shape)]
            file.createVariable("a", values.dtype, dims, **options)[:] = values

    return write


def as_npy(order: Any = "C") -> Writer:
    return lambda path, values: np.save(path, np.asarray(values, order=order))


def as_npy_files(path: Path, values: Array) -> None:
    path.mkdir(exist_ok=True)
    for number, part in enumerate(values):
        np.save(path / f"{number}.npy", part)


def datasets(folder: Path, seed: int, scale: float) -> dict[str, Dataset]:
    """Each is about 200 MB times `scale`. The seed changes every shape but the channels."""
    rng = np.random.default_rng(seed)
    table: list[tuple[str, tuple[int, ...], str, Writer]] = [
        ("field.zarr", (200, 360, 720), "f4", as_zarr((20, 90, 180))),
        ("frames.zarr", (200, 700, 700), "u2", as_blosc_zarr((1, 1024, 1024))),
        ("bytes.zarr", (500, 640, 640), "u1", as_blosc_zarr((64, 128, 128))),
        ("complex.zarr", (100, 350, 350), "c16", as_blosc_zarr((10, 128, 128))),
        ("rgb.zarr", (200, 500, 640, 3), "u1", as_blosc_zarr((1, 512, 512, 3))),
        ("tiny.zarr", (300, 512, 512), "u2", as_zarr((8, 16, 16), shards=(128, 256, 256))),
        ("huge.zarr", (100, 500, 500), "f8", as_zarr((25, 600, 600))),
        ("traces.zarr", (400_000, 256), "i2", as_blosc_zarr((2000, 256))),
        ("volume.h5", (400, 500, 500), "u2", as_hdf5((32, 64, 64))),
        ("climate.nc", (200, 360, 720), "f4", as_netcdf("NETCDF4", zlib=True, chunksizes=(1, 256, 512))),
        ("classic.nc", (200, 360, 720), "f4", as_netcdf("NETCDF3_64BIT_OFFSET")),
        ("table.npy", (200_000, 256), "f4", as_npy()),
        ("fortran.npy", (300, 300, 300), "f8", as_npy("F")),
        ("files", (400, 500, 500), "i2", as_npy_files),
    ]
    made = {}
    for name, (first, *rest), dtype, write in table:
        shape = tuple(
            n if n in (3, 256) else max(40, round(n * rng.uniform(0.9, 1.1))) for n in (first * scale, *rest)
        )
        made[name] = Dataset(folder / f"{seed}-{scale}-{name}", tuple(map(int, shape)), dtype, write)
    return made
