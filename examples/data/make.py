"""Writes the sample data beside this file. The values are made up, and the same on every run."""

from pathlib import Path

import h5py
import numpy as np
import zarr

FOLDER = Path(__file__).parent


def write_weather() -> None:
    """A year of monthly temperatures on a 5-degree grid, in Zarr v3 with zstd."""
    month, lat, lon = np.arange(12), np.arange(90.0, -91, -5), np.arange(0.0, 360, 5)
    season = -np.cos(month * np.pi / 6)[:, None, None]
    north, east = np.radians(lat)[:, None], np.radians(lon)
    kelvin = 250 + 50 * np.cos(north) + 15 * season * np.sin(north) + 3 * np.cos(north) * np.sin(2 * east)
    first_days = (np.datetime64("2020-01") + month).astype("M8[D]") - np.datetime64("2020-01-01")

    group = zarr.open_group(FOLDER / "weather.zarr", mode="w")
    group.create_array(
        "temperature",
        data=(np.round(kelvin * 4) / 4).astype("f4"),
        chunks=(4, 20, 36),
        dimension_names=["time", "lat", "lon"],
        attributes={"units": "K"},
    )
    for name, values, units in [
        ("time", first_days.astype("i4"), "days since 2020-01-01"),
        ("lat", lat, "degrees_north"),
        ("lon", lon, "degrees_east"),
    ]:
        group.create_array(name, data=values, dimension_names=[name], attributes={"units": units})


def write_recording() -> None:
    """Three segments of an 8-channel recording, of unequal lengths, in HDF5 with gzip."""
    with h5py.File(FOLDER / "recording.h5", "w") as file:
        for number, samples in enumerate([1000, 1500, 500]):
            phase = np.arange(samples)[:, None] * np.arange(1, 9) * np.pi / 50
            signal = np.round(100 * (number + 1) * np.sin(phase)).astype("i2")
            file.create_dataset(f"segment{number}", data=signal, chunks=(500, 8), compression="gzip")


if __name__ == "__main__":
    write_weather()
    write_recording()
