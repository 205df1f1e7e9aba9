"""What stored numbers stand for, against the libraries that wrote them."""

import gzip
import io
import json
import shutil

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from spectral.io import envi

NETCDF, HDF5 = "path = 'a.nc', dataset = 'a'", "path = 'a.h5', dataset = 'a'"
UNPACK = ", unpack = true"


def config(arrayfs, source, view=""):
    return arrayfs.config(f"sources.s = {{ {source} }}\n[views.v]\nsource = 's'\n{view}\n")


def read(arrayfs, source, view=""):
    return np.load(io.BytesIO(arrayfs.output("cat", config(arrayfs, source, view), "v.npy")))


def described(arrayfs, source, view=""):
    return json.loads(arrayfs.output("cat", config(arrayfs, source, view), "v.json"))


def refusal(arrayfs, source, view=""):
    return arrayfs.failure("ls", config(arrayfs, source, view))


def variable(path, stored, fill=None, **attributes):
    with netCDF4.Dataset(path, "w") as file:
        dims = [file.createDimension(f"d{axis}", size) for axis, size in enumerate(stored.shape)]
        a = file.createVariable("a", stored.dtype, dims, fill_value=fill)
        a[:] = stored
        a.setncatts(attributes)


def along(path, name, values, **attributes):
    with netCDF4.Dataset(path, "w") as file:
        axis = file.createVariable(name, values.dtype, [file.createDimension(name, len(values))])
        axis[:] = values
        axis.setncatts(attributes)
        file.createVariable("a", "i4", [name])[:] = np.arange(len(values))


def nwb(path, counts, gains=None, **attributes):
    with h5py.File(path, "w") as file:
        file.create_dataset("e/data", data=counts).attrs.update({"unit": "volts", **attributes})
        if gains is not None:
            file.create_dataset("e/channel_conversion", data=gains).attrs["axis"] = 1
    return f"path = '{path.name}', dataset = 'e/data'"


@pytest.mark.parametrize("seed", range(40))
def test_unpacking_is_that_of_netcdf4(seed, tmp_path, arrayfs):
    rng = np.random.default_rng(seed)
    kind = np.dtype(rng.choice(["i2", "u2", "i4", "u4", "i8", "f4", "f8"]))
    stored = np.array([*range(20), netCDF4.default_fillvals[kind.str[1:]]], kind)
    factor = rng.choice([np.float32, np.float64])
    choices = {
        "add_offset": factor(273),
        "missing_value": kind.type(7),
        "valid_range": np.array([2, 15], kind),
        "valid_min": kind.type(4),
        "valid_max": kind.type(17),
    }
    attributes = {name: value for name, value in choices.items() if rng.random() < 0.4}
    variable(tmp_path / "a.nc", stored, rng.choice([None, 9]), scale_factor=factor(0.25), **attributes)
    with netCDF4.Dataset(tmp_path / "a.nc") as file:
        expected = file["a"][:].astype("f8").filled(np.nan)
    found = read(arrayfs, NETCDF + UNPACK)
    assert_allclose(found, expected, rtol=1e-6)
    is_single = factor is np.float32 and kind.name in ("int16", "uint16", "float32")
    assert found.dtype == ("f4" if is_single else "f8")


def test_a_float_range_is_in_unpacked_units(tmp_path, arrayfs):
    variable(tmp_path / "a.nc", np.arange(6, dtype="i2"), scale_factor=-0.1, valid_range=[-0.35, -0.1])
    assert_allclose(read(arrayfs, NETCDF + UNPACK), [np.nan, -0.1, -0.2, -0.3, np.nan, np.nan])


def test_plain_integers_stay_and_a_marker_can_be_named(tmp_path, arrayfs):
    stored = 2**60 + np.arange(3)
    np.save(tmp_path / "a.npy", stored)
    assert read(arrayfs, "path = 'a.npy'" + UNPACK).tolist() == stored.tolist()
    assert "missing_value" in refusal(arrayfs, "path = 'a.npy'", "missing = -1")
    marked = f"path = 'a.npy', missing_value = {stored[1]}, unpack = false"
    assert read(arrayfs, marked, "missing = -1").tolist() == [stored[0], -1, stored[2]]


def test_nwb_gains_follow_their_channels(tmp_path, arrayfs):
    counts, gains = np.arange(12, dtype="i2").reshape(3, 4), np.array([1, 2, 2, 0.5])
    source = nwb(tmp_path / "1.nwb", counts, gains, conversion=0.25, offset=1.0)
    volts = counts * gains * 0.25 + 1
    assert_array_equal(
        read(arrayfs, source + UNPACK, "slice = ':, ::-1'\ntranspose = true"), volts[:, ::-1].T
    )
    assert described(arrayfs, source + UNPACK)["attributes"] == {"unit": "volts"}
    assert_array_equal(read(arrayfs, source, "dtype = 'f4'"), counts)
    assert "conversion" in refusal(arrayfs, source, "dtype = 'f4'\nscale = 2")

    joined = "path = '*.nwb', dataset = 'e/data', concat = 0"
    nwb(tmp_path / "2.nwb", counts, gains[::-1], conversion=0.25, offset=1.0)
    assert "channel_conversion" in refusal(arrayfs, joined)
    assert_array_equal(read(arrayfs, joined + UNPACK), [*volts, *(counts * gains[::-1] * 0.25 + 1)])


def test_ls_marks_what_is_packed_and_unpack_needs_no_config(tmp_path, arrayfs):
    variable(tmp_path / "a.nc", np.array([4, 8], "i2"), scale_factor=0.25)
    assert b"packed (scale_factor)" in arrayfs.output("ls", "a.nc")
    assert b"packed" not in arrayfs.output("ls", "a.nc", "--unpack")
    assert np.load(io.BytesIO(arrayfs.output("cat", "--unpack", "a.nc", "a.npy"))).tolist() == [1, 2]
    assert "unpack = true" in arrayfs.failure("ls", "--unpack", config(arrayfs, NETCDF))


def test_an_envi_header_has_the_marker_the_gain_and_the_map(tmp_path, arrayfs):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for name, values in {"lat": [50, 40], "lon": range(0, 360, 10)}.items():
            file.createVariable(name, "f4", [file.createDimension(name, len(values))])[:] = list(values)
        a = file.createVariable("a", "i2", ["lat", "lon"], fill_value=-99)
        a.setncatts({"scale_factor": 0.5, "add_offset": 3.0})
    for selection in "sel.lon = '-20..20'", "slice.lon = '[34:36, 0:3]'":
        view = config(arrayfs, NETCDF, f"{selection}\nfiles = ['v.img', 'v.hdr']")
        (tmp_path / "v.hdr").write_bytes(arrayfs.output("cat", view, "v.hdr"))
        header = envi.read_envi_header(tmp_path / "v.hdr")
        told = [header[f"data {key}"] for key in ("ignore value", "gain values", "offset values")]
        assert told == ["-99", ["0.5"], ["3.0"]]
        assert header["map info"][3:7] == ["-25", "55", "10", "10"]


@pytest.mark.parametrize("seed", range(24))
def test_longitudes_are_a_circle(seed, tmp_path, arrayfs):
    rng = np.random.default_rng(seed)
    step, west = rng.choice([0.1, 0.25, 7.5]), rng.choice([0, -180])
    count = round(360 / step)
    cells = np.arange(count + rng.integers(2))[:: rng.choice([1, -1])]
    along(
        tmp_path / "a.nc", "x", (west + cells * step).astype(rng.choice(["f4", "f8"])), units="degrees_east"
    )
    wanted = rng.choice([0, count]) + np.arange(-rng.integers(2, count // 2), rng.integers(3, count // 2))
    ends = [round(float(west + cell * step), 2) for cell in (wanted[0], wanted[-1])]
    view = f"sel.x = '{ends[0]}..{ends[1]}'"
    assert_array_equal(cells[read(arrayfs, NETCDF, view)] % count, wanted % count)
    assert_allclose(list(described(arrayfs, NETCDF, view)["coords"]["x"].values()), ends, atol=1e-4)
    assert cells[read(arrayfs, NETCDF, f"sel.x = {ends[0] + 720}")] % count == wanted[0] % count


def test_a_circle_has_each_cell_once_and_no_doubtful_range(tmp_path, arrayfs):
    along(tmp_path / "a.nc", "lon", np.arange(0.0, 360, 90), units="degrees_east")
    assert read(arrayfs, NETCDF, "sel.lon = '90..720'").tolist() == [1, 2, 3, 0]
    assert read(arrayfs, NETCDF, "sel.lon = '-360..360'").tolist() == [0, 1, 2, 3]
    assert read(arrayfs, NETCDF, "sel.lon = '180..'").tolist() == [2, 3]
    assert described(arrayfs, NETCDF, "sel.lon = [-90, 450]")["coords"]["lon"] == {"first": -90, "last": 450}
    message = refusal(arrayfs, NETCDF, "sel.lon = '345..40'")
    assert '"-15..40"' in message and '"40..345"' in message


@pytest.mark.parametrize("kind", ["f4", "f8"])
def test_ends_allow_for_rounding_and_no_more(kind, tmp_path, arrayfs):
    for values in np.arange(-1, 1, 0.1).astype(kind), np.arange(-1, 1, 0.1).astype("f4").astype(kind):
        along(tmp_path / "a.nc", "z", values, scale_factor=1.0)
        assert read(arrayfs, NETCDF, "sel.z = '0.3..0.7'").tolist() == [13, 14, 15, 16, 17]
        assert read(arrayfs, NETCDF, "sel.z = '0.3001..0.6999'").tolist() == [14, 15, 16]
        assert read(arrayfs, NETCDF, "sel.z = 0") == 10


@pytest.mark.parametrize(
    ("attributes", "counts", "dates"),
    [
        ({"calendar": "tai"}, [1, 2], ["2016-12-31T23:59:59", "2017-01-01T00:00:00"]),
        ({"calendar": "utc"}, [2, 3], ["2016-12-31T23:59:60", "2017-01-01T00:00:00"]),
        (
            {"calendar": "utc", "units": "seconds since 1972-01-01"},
            [0, 16437 * 86400 + 27],
            ["1972-01-01T00:00:00", "2017-01-01T00:00:00"],
        ),
        (
            {"month_lengths": [34] * 12, "leap_year": 1, "leap_month": 3, "units": "days since 1-1-1"},
            [102, 409],
            ["0001-03-35T00:00:00", "0002-01-01T00:00:00"],
        ),
    ],
)
def test_calendars(attributes, counts, dates, tmp_path, arrayfs):
    along(
        tmp_path / "a.nc",
        "t",
        np.array(counts),
        **{"units": "seconds since 2016-12-31 23:59:58"} | attributes,
    )
    assert list(described(arrayfs, NETCDF)["coords"]["t"].values()) == dates
    assert [read(arrayfs, NETCDF, f"sel.t = '{date}'").tolist() for date in dates] == [[0], [1]]


def test_joins_go_by_what_coordinates_mean(tmp_path, arrayfs):
    def join(how, first, second):
        for name, (values, attributes) in {"1.nc": first, "2.nc": second}.items():
            along(tmp_path / name, "t", np.array(values), **attributes)
        done = arrayfs.run("ls", config(arrayfs, f"path = '*.nc', dataset = 'a', {how} = 0"))
        return done.returncode, done.stderr.decode()

    def since(year, calendar):
        return [0, 1], {"units": f"days since {year}-01-01", "calendar": calendar}

    assert join("concat", ([1, 2], {"units": "hPa"}), ([3, 4], {"units": "millibars"})) == (0, "")
    assert join("concat", since(1400, "gregorian"), since(1500, "proleptic_gregorian"))[0] == 1
    code, warning = join("concat", since(1900, "gregorian"), since(2000, "proleptic_gregorian"))
    assert code == 0 and "gap from 1900-01-02" in warning and "::" not in warning
    assert join("concat", ([1, 2], {"positive": "up"}), ([3, 4], {"positive": "down"}))[0] == 1
    assert (
        join("stack", ([0.1, 0.3], {"units": "degrees north"}), ([0.1, 0.1 * 3], {"units": "degree_N"}))[0]
        == 0
    )
    for second in ([1, 2], {"units": "Pa"}), ([1, 3], {"units": "hPa"}):
        code, message = join("stack", ([1, 2], {"units": "hPa"}), second)
        assert code == 1 and all(word in message for word in ("1.nc", "2.nc", '"t"', "check = false"))


@pytest.mark.parametrize("path", ["{}/a.nc", "file://{}/a.zarr#mode=nczarr,file"])
def test_a_groups_own_dimension_has_no_coordinates_from_above(path, tmp_path, arrayfs):
    with netCDF4.Dataset(path.format(tmp_path), "w") as file:
        file.createVariable("x", "i4", [file.createDimension("x", 2)])[:] = [10, 20]
        own, inherits = file.createGroup("own"), file.createGroup("inherits")
        own.createVariable("a", "i4", [own.createDimension("x", 2)], zlib=True)[:] = [1, 2]
        inherits.createVariable("a", "i4", ["x"], zlib=True)[:] = [3, 4]
    source = "path = 'a.zarr'" if "zarr" in path else "path = 'a.nc'"
    assert read(arrayfs, source + ", dataset = 'inherits/a'", "sel.x = 20") == 4
    assert "has no coordinates" in refusal(arrayfs, source + ", dataset = 'own/a'", "sel.x = 20")


def test_a_glob_takes_parts_behind_links_or_fails(tmp_path, arrayfs):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["kept/one"], file["kept/two/a"], file["t0/a"] = [1], [2], [0]
        file["t1/a"], file["t2"] = file["kept/one"], h5py.SoftLink("/kept/two")
    source = "path = 'a.h5', dataset = 't*/a', concat = 0"
    assert read(arrayfs, source).tolist() == [0, 1, 2]
    for link in h5py.SoftLink("/nowhere"), h5py.ExternalLink("b.h5", "/"):
        with h5py.File(tmp_path / "a.h5", "a") as file:
            file["t3"] = link
        assert "t3" in refusal(arrayfs, source)
        with h5py.File(tmp_path / "a.h5", "a") as file:
            del file["t3"]


@pytest.mark.parametrize("track_order", [False, True])
def test_a_scale_changes_no_shape_in_plain_hdf5(track_order, tmp_path, arrayfs):
    with h5py.File(tmp_path / "a.h5", "w", track_order=track_order) as file:
        scale = file.create_dataset("t", data=np.arange(5), maxshape=(None,))
        scale.make_scale()
        for name in "a", "old":
            file.create_dataset(name, data=np.arange(3), maxshape=(None,)).dims[0].attach_scale(scale)
        del file["old"]
        file["other"] = np.arange(1000)
    assert read(arrayfs, HDF5).tolist() == [0, 1, 2]


@pytest.mark.parametrize("kind", [">f4", ">f8", ">i4", "<f4"])
def test_zfp_in_either_byte_order(kind, tmp_path, arrayfs):
    values = np.arange(40).astype(kind).reshape(5, 8)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", data=values, **hdf5plugin.Zfp(reversible=True))
    assert_array_equal(read(arrayfs, HDF5), values)


def test_matlabs_stand_ins_are_not_numbers(tmp_path, arrayfs):
    kinds = {"a": ("double", 0), "nothing": ("double", 1), "name": ("char", 0), "when": ("datetime", 0)}
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        for name, (kind, is_empty) in kinds.items():
            attributes = {"MATLAB_class": np.bytes_(kind)} | ({"MATLAB_empty": 1} if is_empty else {})
            file.create_dataset(name, data=[0, 3]).attrs.update(attributes)
    assert [view["name"] for view in json.loads(arrayfs.output("ls", "--json", "a.mat"))] == ["a"]
    assert "empty" in refusal(arrayfs, "path = 'a.mat', dataset = 'nothing'")


def test_strings_are_counted_in_one_line(tmp_path, arrayfs):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({f"note{number}": "text" for number in range(30)})
    assert "no numeric array" in arrayfs.failure("ls", "a.h5")
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file.update(a=[1], detector=np.zeros(2, "i4, f8, i2"))
    strings, detector = arrayfs.run("ls", "a.h5").stderr.decode().splitlines()
    assert "30 arrays of strings" in strings and "detector" in detector


@pytest.mark.parametrize(("stored", "declared"), [("/", None), ("/", "."), (".", "/")])
def test_chunk_files_outweigh_the_separator(stored, declared, tmp_path, web, arrayfs):
    values, keys = np.arange(8).reshape(4, 2) + 1, {"name": "v2", "separator": stored}
    values[:2] = 0
    zarr.create_array(tmp_path / "a.zarr", data=values, chunks=(2, 1), zarr_format=2, chunk_key_encoding=keys)
    shutil.rmtree(tmp_path / "a.zarr/0", ignore_errors=True)
    metadata = json.loads((tmp_path / "a.zarr/.zarray").read_text()) | {"dimension_separator": declared}
    (tmp_path / "a.zarr/.zarray").write_text(json.dumps(metadata))
    for folder in tmp_path, web.url:
        assert_array_equal(read(arrayfs, f"path = '{folder}/a.zarr'"), values)


def test_absent_dates_are_not_1970(tmp_path, arrayfs):
    zarr.create_array(tmp_path / "a.zarr", shape=(2,), dtype="M8[s]", zarr_format=2, fill_value=None)
    assert np.isnat(read(arrayfs, "path = 'a.zarr'")).all()


@pytest.mark.parametrize(
    ("name", "start", "word"),
    [
        ("a.dat", b"II*\0", "TIFF"),
        ("a.dat", b"GRIB\0\0\0\2", "GRIB"),
        ("a.dat", b"HTRA98 KWBC 010000\r\r\nGRIB", "GRIB"),
        ("a.hdf", b"\x0e\x03\x13\x01", "HDF4"),
        ("a.dat", gzip.compress(b"1234"), "gzip"),
        ("a.cbin", b"x\x9c", "cbin"),
    ],
)
def test_other_formats_are_never_raw(name, start, word, tmp_path, arrayfs):
    (tmp_path / name).write_bytes(start.ljust(64, b"\0"))
    for raw in "", ", dtype = 'i2', shape = [-1]":
        message = refusal(arrayfs, f"path = '{name}'{raw}").splitlines()
        assert word in message[0] and not any("`dtype`" in line for line in message)


def test_gains_are_found_through_links_and_outlast_a_reshape(tmp_path, arrayfs):
    source = nwb(tmp_path / "a.h5", np.full((1, 3), 100, "i2"), [1.0, 2, 4], conversion=0.5)
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file["s0"], file["s1"], file["s2"] = h5py.SoftLink("/e/data"), file["e/data"], h5py.SoftLink("s1")
    assert (
        read(arrayfs, "path = 'a.h5', dataset = 's*', concat = 0" + UNPACK).tolist() == [[50, 100, 200]] * 3
    )
    source = nwb(tmp_path / "a.h5", np.full((2, 3), 100, "i2"), [1.0, 2, 4], conversion=0.5)
    assert "channel_conversion" in described(arrayfs, source, "reshape = [-1]")["packing"]["unknown"]
    assert "unpack" in refusal(arrayfs, source, "reshape = [-1]\ndtype = 'f4'\nscale = 0.5")


def test_a_valid_range_is_never_lost_in_silence(tmp_path, arrayfs):
    for name, most in {"a.nc": 100, "b.nc": 150}.items():
        variable(tmp_path / name, np.array([[5, 200]], "i2"), valid_range=np.array([0, most], "i2"))
    joined, scale = "path = '*.nc', dataset = 'a', concat = 0", "dtype = 'f4'\nscale = 0.1"
    assert read(arrayfs, joined).tolist() == [[5, 200]] * 2
    assert "valid_range" in refusal(arrayfs, joined, scale)
    for kind in "i4", "u1":
        view = f"dtype = '{kind}'\nclamp = true\n[views.w]\nsource = 'v'\n{scale}"
        assert "valid_range" in refusal(arrayfs, NETCDF, view)
    assert "valid_range" in refusal(arrayfs, NETCDF, "files = ['v.img', 'v.hdr']")
    assert described(arrayfs, NETCDF)["packing"] == {"valid": [0, 100], "missing": [-32767]}


def test_a_box_is_whole_where_the_seam_is_inside_the_array(tmp_path, arrayfs):
    along(tmp_path / "a.nc", "lon", (np.arange(0.0, 360, 90) + 180) % 360 - 180, units="degE")
    assert read(arrayfs, NETCDF, "sel.lon = '-90..90'").tolist() == [3, 0, 1]
    assert read(arrayfs, NETCDF, "sel.lon = '-180..180'").tolist() == [2, 3, 0, 1]


def test_chunks_under_both_separators_are_an_error(tmp_path, arrayfs):
    zarr.create_array(tmp_path / "a.zarr", data=np.ones((2, 2)), chunks=(1, 2), zarr_format=2)
    (tmp_path / "a.zarr/1").mkdir()
    (tmp_path / "a.zarr/1.0").rename(tmp_path / "a.zarr/1/0")
    assert "both separators" in arrayfs.failure("cat", "a.zarr", "a.bin")
