"""Each kind of file, read through a mount by the programs that it is meant for."""

import io
import json
import os
import re
import subprocess
import tomllib
from pathlib import Path

import jsonschema
import nrrd
import numpy as np
import pytest
import spectral

ROOT = Path(__file__).parents[2]
INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
EVERY_TYPE = ["b1", *INTEGERS, "f2", "f4", "f8", "c8", "c16", "M8[ns]", "m8[s]"]
in_both_byte_orders = pytest.mark.parametrize("byte_order", "<>")


def sample(kind, shape=(3, 4, 5)):
    """Values that differ from their neighbours, and that have both signs where the type does."""
    values = np.arange(np.prod(shape, dtype=int)).reshape(shape) * 2 - 50
    if kind == "b1":
        return values % 3 == 0
    return (values + 1j * (values + 1) if kind[0] == "c" else values).astype(kind)


def tool(*args):
    return subprocess.check_output(list(map(str, args)), text=True, timeout=120)


@pytest.fixture
def show(arrayfs, tmp_path):
    """Mounts an array as the view `v`, with these keys."""

    def show(array, **keys):
        np.save(tmp_path / "a.npy", array)
        lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
        return arrayfs.mount("\n".join(["sources.a.path = 'a.npy'", "[views.v]", "source = 'a'", *lines]))

    return show


def saved(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@in_both_byte_orders
@pytest.mark.parametrize("kind", EVERY_TYPE)
def test_npy_is_what_numpy_saves(show, kind, byte_order):
    point = show(sample(kind), dtype=byte_order + kind)
    assert (point / "v.npy").read_bytes() == saved(sample(kind).astype(byte_order + kind))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "shape", [(), (0,), (7,), (1, 7), (2, 0, 3), (2, 100_000), (2, *[1] * 30, 10)], ids=str
)
def test_npy_of_any_shape_is_what_numpy_saves(show, shape, order):
    array = np.asarray(sample("i4", shape), order=order)
    assert (show(array.copy("C"), order=order) / "v.npy").read_bytes() == saved(array)


@in_both_byte_orders
@pytest.mark.parametrize("kind", ["i8", "u8"])
def test_spectral_reads_the_envi_types_that_gdal_3_6_lacks(show, kind, byte_order):
    point = show(sample(kind), dtype=byte_order + kind, files=["v.img", "v.hdr"])
    found = np.array(spectral.envi.open(str(point / "v.hdr")).open_memmap(interleave="bsq"))
    np.testing.assert_array_equal(found, sample(kind).astype(byte_order + kind), strict=True)


@in_both_byte_orders
@pytest.mark.parametrize("kind", ["b1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "c8", "c16"])
def test_gdal_reads_envi(show, tmp_path, kind, byte_order):
    (tmp_path / "magic").write_text("odd")
    array = sample(kind)
    point = show(array, dtype=byte_order + kind, header="@magic", files=["v.img", "v.hdr"])
    info = json.loads(tool("gdalinfo", "-json", point / "v.img"))
    gdal_type = {"b": "Byte", "u": "UInt", "i": "Int", "f": "Float", "c": "CFloat"}[kind[0]]
    gdal_type = "Byte" if array.itemsize == 1 else f"{gdal_type}{8 * array.real.itemsize}"
    assert (info["size"], [band["type"] for band in info["bands"]]) == ([5, 4], [gdal_type] * 3)
    # GDAL writes the values that it read, in this machine's byte order.
    tool("gdal_translate", "-q", "-of", "ENVI", point / "v.img", tmp_path / "copy.img")
    assert (tmp_path / "copy.img").read_bytes() == array.tobytes()


@in_both_byte_orders
@pytest.mark.parametrize("kind", ["b1", *INTEGERS, "f4", "f8"])
def test_pynrrd_and_teem_read_nrrd(show, tmp_path, kind, byte_order):
    array = sample(kind)
    point = show(array, dtype=byte_order + kind, files=["v.nrrd"])
    tool(
        "teem-unu", "save", "-f", "nrrd", "-e", "ascii", "-i", point / "v.nrrd", "-o", tmp_path / "text.nrrd"
    )
    for path in point / "v.nrrd", tmp_path / "text.nrrd":
        found = nrrd.read(str(path), index_order="C")[0]
        assert found.dtype.str[1:] == kind.replace("b", "u")
        np.testing.assert_array_equal(found, array)


def test_nrrd_lists_the_fastest_axis_first(show):
    point = show(sample("f4"), order="F", files=["v.nrrd"])
    np.testing.assert_array_equal(nrrd.read(str(point / "v.nrrd"), index_order="F")[0], sample("f4"))


@pytest.mark.parametrize(
    ("ending", "kind"),
    [("hdr", kind) for kind in ("i1", "f2", "M8[ns]")] + [("nrrd", kind) for kind in ("f2", "c8", "M8[ns]")],
)
def test_a_type_that_a_format_lacks_is_refused(arrayfs, tmp_path, ending, kind):
    np.save(tmp_path / "a.npy", sample(kind))
    config = f"sources.a.path = 'a.npy'\nviews.v = {{ source = 'a', files = ['v.bin', 'v.{ending}'] }}"
    assert "has no" in arrayfs.failure("ls", arrayfs.config(config))


def fortran(folder, source, *flags):
    (folder / "program.f90").write_text(source)
    tool("gfortran", *flags, folder / "program.f90", "-o", folder / "program")
    subprocess.run(folder / "program", cwd=folder, check=True, timeout=120)


def copy_records(arrayfs, point, folder):
    """Declares what `ls` prints, and writes each record out again both flat and as a record."""
    declaration = arrayfs.output("ls").decode().splitlines()[-1]
    records, convert = re.search(r"! (\d+) records?(?:, with (convert='\w+'))?", declaration).groups()
    options = f"form='unformatted', {convert}" if convert else "form='unformatted'"
    source = f"""{declaration}
        open (10, file='{point.name}/v.unf', action='read', {options})
        open (11, file='flat', access='stream')
        open (12, file='records', {options})
        do i = 1, {records}
            read (10) a
            write (11) a
            write (12) a
        end do
        end"""
    fortran(folder, source)
    assert (folder / "records").read_bytes() == (point / "v.unf").read_bytes()
    return declaration, (folder / "flat").read_bytes()


@in_both_byte_orders
@pytest.mark.parametrize("kind", EVERY_TYPE)
def test_gfortran_reads_and_writes_the_same_records(arrayfs, show, tmp_path, kind, byte_order):
    point = show(sample(kind), dtype=byte_order + kind, files=["v.unf"])
    declaration, flat = copy_records(arrayfs, point, tmp_path)
    assert flat == sample(kind).tobytes()
    name = {"b1": "logical", "f4": "real", "f8": "real", "c8": "complex", "c16": "complex"}.get(
        kind, "integer"
    )
    assert declaration.split()[0].startswith(name) and "a(5, 4)" in declaration
    assert ("big_endian" in declaration) == (byte_order == ">" and sample(kind).itemsize > 1)


@pytest.mark.parametrize(
    ("shape", "order"), [((), "C"), ((6,), "C"), ((2, 0), "C"), ((3, 4, 5), "F")], ids=str
)
def test_gfortran_reads_any_shape(arrayfs, show, tmp_path, shape, order):
    point = show(sample("f8", shape), order=order, files=["v.unf"])
    assert copy_records(arrayfs, point, tmp_path)[1] == sample("f8", shape).tobytes(order)


def test_gfortran_cuts_subrecords_as_the_unit_test_expects(tmp_path):
    source = (
        "open (10, file='cut', form='unformatted')\nwrite (10) (i, i=101,105)\nwrite (10) (i, i=106,110)\nend"
    )
    fortran(tmp_path, source, "-fmax-subrecord-length=8")
    expected = re.search(r"words\[\.\.13\], (\[.*\])\);", (ROOT / "src/file/fortran.rs").read_text())[1]
    assert np.fromfile(tmp_path / "cut", "<i4")[:13].tolist() == json.loads(expected)


def test_gfortran_steps_over_records_longer_than_2_gib(arrayfs, tmp_path):
    length = 2**31 + 100
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(2 * length)
        os.pwrite(file.fileno(), b"next", length)
    point = arrayfs.mount(f"""
        sources.a = {{ path = "sparse", dtype = "i1", shape = [2, {length}] }}
        views.v = {{ source = "a", files = ["v.unf"] }}
    """)
    source = f"""character(4) :: start
        open (10, file='{point.name}/v.unf', action='read', form='unformatted')
        read (10)
        read (10)
        backspace 10
        read (10) start
        if (start /= 'next') error stop
        end"""
    fortran(tmp_path, source)


def test_rsync_copies_a_mount_once(show, tmp_path):
    point = show(sample("f4"), split=0)
    sync = ["rsync", "-a", "--exclude=.arrayfs", "--out-format=%n", f"{point}/", tmp_path / "copy"]
    assert "v/2.npy" in tool(*sync)
    assert (tmp_path / "copy/v/2.npy").read_bytes() == saved(sample("f4")[2])
    assert tool(*sync) == ""


def test_the_schema_accepts_every_example_and_no_unknown_key(arrayfs):
    validator = jsonschema.Draft202012Validator(json.loads(arrayfs.output("generate", "schema")))
    configs = [path.read_text() for path in [ROOT / "config.toml", *ROOT.glob("examples/**/config.toml")]]
    for page in "views", "config":
        configs += re.findall(r"```toml\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    for config in configs:
        validator.validate(tomllib.loads(config))
    assert not validator.is_valid({"views": {"v": {"source": "a", "transpoze": True}}})
