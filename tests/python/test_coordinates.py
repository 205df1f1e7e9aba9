"""GDAL finds each place in an ENVI file where the source's coordinates put it."""

import subprocess

import netCDF4
import numpy as np
import pytest

LAT, LON = 1.3 - 0.1 * np.arange(24), -2 + 0.25 * np.arange(16)


@pytest.mark.parametrize("selection", [":, :", "::-1, :", "2::3, ::-1", "::-1, 12:2:-2"])
def test_gdal_places_envi(arrayfs, tmp_path, selection):
    array = np.arange(LAT.size * LON.size, dtype="i4").reshape(LAT.size, LON.size)
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for name, values, units in ("y", LAT, "degrees_north"), ("x", LON, "degrees_east"):
            file.createVariable(name, "f4", [file.createDimension(name, values.size)])[:] = values
            file[name].units = units
        file.createVariable("a", "i4", ["y", "x"])[:] = array
    point = arrayfs.mount(
        f"""
        sources.s = {{ path = "a.nc", dataset = "a" }}
        views.v = {{ source = "s", slice = "{selection}", files = ["v.img", "v.hdr"] }}
        """
    )
    for row, column in (5, 4), (20, 10):
        for offset in -0.45, 0.45:
            place = [str(LON[column] + 0.25 * offset), str(LAT[row] + 0.1 * offset)]
            ask = ["gdallocationinfo", "-valonly", "-wgs84", point / "v.img"]
            found = subprocess.run(ask, input=" ".join(place), text=True, check=True, capture_output=True)
            assert int(found.stdout) == array[row, column]
