"""Real programs write through a mount, and each format's own library reads it back."""

import gzip
import subprocess
from pathlib import Path

import h5py
import netCDF4
import numcodecs
import numpy as np
import pytest
import zarr
from zarr import codecs

SHAPE = (7, 20, 30)
VIEW = "slice = '1::2, ::-3, 5:28', transpose = [2, 0, 1]"


def counting(dtype: str = "<i4") -> np.ndarray:
    return np.arange(np.prod(SHAPE)).reshape(SHAPE).astype(dtype)


def config(source: str, view: str = VIEW) -> str:
    return f"sources.a = {{ {source} }}\nviews.v = {{ source = 'a', writable = true, {view} }}\n"


def patch(file: Path, before: np.ndarray) -> np.ndarray:
    """Writes all of a file that shows VIEW through a mapping, and gives the array that is due."""
    due = before.copy()
    window = due[1::2, ::-3, 5:28].transpose(2, 0, 1)
    mapped = np.memmap(file, due.dtype.newbyteorder("<"), "r+", shape=window.shape)
    np.testing.assert_array_equal(mapped, window)
    mapped[...] = window[...] = np.random.default_rng(0).integers(
        0, 2 if due.dtype == bool else 99, window.shape
    )
    mapped.flush()
    return due


V2 = [
    *({"compressors": codec} for codec in [None, numcodecs.GZip(), numcodecs.Zlib(), numcodecs.Zstd()]),
    *({"compressors": codec} for codec in [numcodecs.LZ4(), numcodecs.BZ2(), numcodecs.LZMA(preset=1)]),
    *(
        {"compressors": numcodecs.Blosc(name, shuffle=shuffle)}
        for name in ["blosclz", "lz4", "lz4hc", "zlib", "zstd"]
        for shuffle in [-1, 0, 1, 2]
    ),
    *({"filters": codec} for codec in [numcodecs.Delta("<i4"), numcodecs.Shuffle(4)]),
    *({"filters": codec} for codec in [numcodecs.CRC32(), numcodecs.Adler32(), numcodecs.Fletcher32()]),
    {"filters": numcodecs.AsType("<i8", "<i4")},
    {"filters": numcodecs.PackBits(), "dtype": "bool"},
    {"order": "F", "dtype": ">f8", "chunk_key_encoding": {"name": "v2", "separator": "/"}},
]
V3 = [
    {"compressors": None},
    {"compressors": codecs.ZstdCodec(checksum=True), "dtype": "c8"},
    {"compressors": [codecs.GzipCodec(), codecs.Crc32cCodec()], "dtype": "f2"},
    {"compressors": codecs.BloscCodec(shuffle="bitshuffle")},
    {"filters": codecs.TransposeCodec(order=(2, 0, 1)), "serializer": codecs.BytesCodec(endian="big")},
]


@pytest.mark.parametrize("options", [*({"zarr_format": 2, **each} for each in V2), *V3], ids=str)
def test_zarr(arrayfs, tmp_path, options):
    options = {"dtype": "<i4", **options}
    array = zarr.create_array(tmp_path / "a.zarr", shape=SHAPE, chunks=(3, 8, 16), fill_value=1, **options)
    array[:3] = counting(options["dtype"])[:3]
    due = patch(arrayfs.mount(config("path = 'a.zarr'")) / "v.bin", array[:])
    (tmp_path / "a.zarr/.arrayfs-left").write_text("a temporary file that a kill left")
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "a.zarr")[:], due)


def test_npy_as_the_source_and_as_the_file(arrayfs, tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(due := counting(">f4")))
    point = arrayfs.mount(config("path = 'a.npy'", "split = 1, files = ['v/{i}.npy']"))
    for index in 0, 13:
        mapped = np.load(point / f"v/{index}.npy", mmap_mode="r+")
        mapped[2:] = due[2:, index] = -index
        mapped.flush()
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), due)


def test_a_whole_gzip_file(arrayfs, tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"head" + counting().tobytes() + b"tail"))
    source = (
        f"path = 'a.gz', dtype = 'i4', shape = {[*SHAPE]}, compression = 'gzip', offset = 4, trailing = true"
    )
    due = patch(arrayfs.mount(config(source)) / "v.bin", counting())
    assert gzip.decompress((tmp_path / "a.gz").read_bytes()) == b"head" + due.tobytes() + b"tail"


def test_joined_hdf5_datasets(arrayfs, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        file["a0"], file["b"], file["a1"] = counting()[:2], counting(), counting(">i4")[2:]
    due = patch(arrayfs.mount(config("path = 'a.h5', dataset = 'a*', concat = 0")) / "v.bin", counting())
    with h5py.File(tmp_path / "a.h5") as file:
        np.testing.assert_array_equal(np.concatenate([file["a0"], file["a1"]]), due)
        np.testing.assert_array_equal(file["b"], counting())


@pytest.mark.parametrize("records", [None, SHAPE[0]])
@pytest.mark.parametrize("version", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA"])
def test_two_netcdf_variables(arrayfs, tmp_path, version, records):
    with netCDF4.Dataset(tmp_path / "a.nc", "w", format=version) as file:
        dims = [file.createDimension(name, n) for name, n in zip("tyx", (records, *SHAPE[1:]), strict=True)]
        for name, dtype in ("a", "i2"), ("b", "f8"), ("c", "i4"):
            file.createVariable(name, dtype, dims)[:] = counting(dtype)
    second = f"sources.b = {{ path = 'a.nc', dataset = 'b' }}\nviews.w = {{ source = 'b', writable = true, {VIEW} }}"
    point = arrayfs.mount(config("path = 'a.nc', dataset = 'a'") + second)
    due = [patch(point / "v.bin", counting("i2")), patch(point / "w.bin", counting("f8")), counting()]
    with netCDF4.Dataset(tmp_path / "a.nc") as file:
        np.testing.assert_array_equal([file[name][:] for name in "abc"], due)


def test_sharded_zarr_and_chunked_hdf5_are_refused(arrayfs, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=counting(), chunks=(1, 20, 30), shards=SHAPE)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", data=counting(), chunks=True)
        file.create_dataset("b", SHAPE, "i4")
    for source, reason in [
        ("path = 'a.zarr'", "is sharded"),
        ("path = 'a.h5', dataset = 'a'", "is chunked"),
        ("path = 'a.h5', dataset = 'b'", "has not been allocated"),
    ]:
        assert reason in arrayfs.failure("ls", arrayfs.config(config(source)))


FORTRAN = """
integer :: plane(30, 20)
open(10, file='mnt0/v.bin', access='direct', recl=2400, status='old')
read(10, rec=2) plane
write(10, rec=4) -plane
close(10)
open(10, file='mnt0/v.bin', access='stream', status='old')
write(10, pos=5) 77
end
"""


def test_fortran_with_direct_and_stream_access(arrayfs, tmp_path):
    array = zarr.create_array(tmp_path / "a.zarr", data=(due := counting()), chunks=(3, 8, 16))
    arrayfs.mount(config("path = 'a.zarr'", "order = 'C'"))
    (tmp_path / "patch.f90").write_text(FORTRAN)
    subprocess.run("gfortran patch.f90 && ./a.out", shell=True, cwd=tmp_path, check=True)
    due[3], due[0, 0, 1] = -due[1], 77
    np.testing.assert_array_equal(array[:], due)
