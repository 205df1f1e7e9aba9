"""Sources that their own libraries change while arrayfs reads them, and changes that need root."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest
import zarr

ROWS = np.arange(400 * 256, dtype="<i4").reshape(400, 256)
APPENDERS = {
    "swmr.h5": """
file = h5py.File(path, "w", libver="latest")
a = file.create_dataset("a", data=rows, chunks=(7, 256), maxshape=(None, 256), compression="gzip")
file.swmr_mode = True
def append():
    a.resize(len(a) + 1, axis=0)
    a[-1] = -1
    a.flush()
""",
    "classic.nc": """
file = netCDF4.Dataset(path, "w", format="NETCDF3_64BIT_OFFSET")
a = file.createVariable("a", "i4", [file.createDimension("t", None), file.createDimension("x", 256)])
a[:] = rows
file.sync()
def append():
    a[len(a)] = -1
    file.sync()
""",
    "chunks.zarr": """
a = zarr.create_array(path, data=rows, chunks=(7, 256))
def append():
    a.append(rows[:1] * 0 - 1)
""",
    "shards.zarr": """
a = zarr.create_array(path, data=rows, chunks=(7, 256), shards=(70, 256))
def append():
    a.append(rows[:1] * 0 - 1)
""",
}
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root may mount a disk or make a namespace")


@pytest.mark.parametrize("name", APPENDERS)
def test_a_source_is_read_while_its_library_appends(name, tmp_path, arrayfs):
    program = f"""
import sys, h5py, netCDF4, zarr, numpy as np
path, rows = sys.argv[1], np.arange({ROWS.size}, dtype="<i4").reshape{ROWS.shape}
{APPENDERS[name]}
print(flush=True)
while True:
    append()
"""
    with subprocess.Popen([sys.executable, "-c", program, tmp_path / name], stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            point = arrayfs.mount(f"sources.a.path = '{name}'")
            with open(point / "a.bin", "rb", buffering=0) as held:
                first_size = os.fstat(held.fileno()).st_size
                for _ in range(30):
                    time.sleep(0.05)
                    with open(point / "a.bin", "rb") as fresh:
                        assert fresh.read(ROWS.nbytes) == ROWS.tobytes()
                    os.posix_fadvise(held.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                    found = os.pread(held.fileno(), first_size, 0)
                    assert (len(found), found[: ROWS.nbytes]) == (first_size, ROWS.tobytes())
            assert (point / "a.bin").stat().st_size > first_size
        finally:
            writer.kill()


@as_root
@pytest.mark.parametrize("disk", ["tiles", "tiles/1"])
def test_chunk_files_on_a_disk_that_is_unmounted_are_not_fill(disk, tmp_path, arrayfs):
    (tmp_path / disk).mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "disk", tmp_path / disk], check=True)
    try:
        (tmp_path / "tiles/1").mkdir(exist_ok=True)
        (tmp_path / "tiles/1/0").write_bytes(b"ok")
        point = arrayfs.mount(
            "sources.a = { path = 'tiles/{0}/{1}', dtype = 'u1', shape = [2, 2], chunks = [1, 2], fill_value = 0 }"
        )
        assert (point / "a.bin").read_bytes() == b"\0\0ok"
    finally:
        subprocess.run(["umount", tmp_path / disk], check=True)
    time.sleep(1)
    with pytest.raises(OSError, match="Input/output error"):
        (point / "a.bin").read_bytes()
    assert "is not mounted" in (point / ".arrayfs/errors.log").read_text()


@as_root
def test_a_forced_unmount_ends_the_mount_and_no_namesake_from_another_namespace(tmp_path, arrayfs):
    np.save(tmp_path / "a.npy", ROWS)
    point = arrayfs.mount("sources.a.path = 'a.npy'")
    with open(point / "a.bin", "rb", buffering=0) as held:
        # The bystander is given the number that the mount's process has outside.
        script = """
            pid=$(sed -n 's/.*"pid": \\([0-9]*\\).*/\\1/p' "$1/.arrayfs/stats.json")
            echo $((pid - 1)) > /proc/sys/kernel/ns_last_pid
            sleep 30 &
            test $! = $pid && "$0" unmount --force "$1" && sleep 0.2 && kill $!"""
        subprocess.run(["unshare", "--pid", "--fork", "sh", "-c", script, arrayfs.binary, point], check=True)
        with pytest.raises(OSError, match=r"not connected|abort"):
            held.read(1)


def test_an_append_is_not_hidden_by_the_old_edge_chunk(tmp_path, arrayfs):
    a = zarr.create_array(tmp_path / "a.zarr", data=np.ones(3, "i4"), chunks=(1000,))
    point = arrayfs.mount("sources.a.path = 'a.zarr'")
    for _ in range(3):
        time.sleep(1)
        (point / "a.json").read_text()
        time.sleep(0.3)
        (point / "a.bin").read_bytes()
        a.append([1, 1])
        time.sleep(0.15)
        assert np.load(point / "a.npy").all()


def test_an_old_mapping_follows_what_is_saved_after_growth(tmp_path, arrayfs):
    source = tmp_path / "a.dat"
    source.write_bytes(bytes(8192))
    raw = "sources.a = { path = 'a.dat', dtype = 'u1', shape = [-1] }"
    view = arrayfs.mount(raw + "\nviews.v = { source = 'a', writable = true }") / "v.bin"
    mapped = np.memmap(view, "u1", "r+")
    assert mapped[10] == 0
    os.truncate(source, 8193)
    time.sleep(1)
    with open(view, "r+b") as file:
        os.pwrite(file.fileno(), b"\2", 10)
    mapped[20] = 3
    mapped.flush()
    assert source.read_bytes()[10:21:10] == b"\2\3"


def test_a_handle_that_asks_for_its_size_still_sees_new_values(tmp_path, arrayfs):
    (tmp_path / "a.dat").write_bytes(bytes(8192))
    point = arrayfs.mount("sources.a = { path = 'a.dat', dtype = 'u1', shape = [-1] }")
    with open(point / "a.bin", "rb", buffering=0) as file, open(tmp_path / "a.dat", "r+b") as source:
        file.readall()
        os.pwrite(source.fileno(), b"\1" * 9000, 0)
        time.sleep(1)
        file.seek(0)
        assert file.readall() == b"\1" * 8192


def test_a_row_on_its_way_is_left_for_later(tmp_path, arrayfs):
    config = arrayfs.config("sources.a = { path = 'a.dat', dtype = 'u1', shape = [-1, 10] }")
    with open(tmp_path / "a.dat", "wb", buffering=0) as writer:
        writer.write(bytes(25))
        assert len(arrayfs.output("cat", config, "a.bin")) == 20
    assert "5 of them over" in arrayfs.failure("ls", config)


def test_an_index_file_may_be_written_through_a_mapping(tmp_path, arrayfs):
    np.save(tmp_path / "a.npy", np.arange(10))
    indices = np.lib.format.open_memmap(tmp_path / "i.npy", "w+", "i8", (2,))
    point = arrayfs.mount("sources.a.path = 'a.npy'\nviews.v = { source = 'a', slice = '@i.npy' }")
    for picked in [1, 2], [7, 8]:
        indices[:] = picked
        time.sleep(1)
        assert np.load(point / "v.npy").tolist() == picked


def test_a_description_has_the_room_of_the_one_before(tmp_path, arrayfs):
    np.save(tmp_path / "a.npy", np.arange(40_000))
    np.save(tmp_path / "lengths.npy", np.ones(40_000, "i8"))
    point = arrayfs.mount("""mount.memory = '32MiB'
        sources.a = { path = 'a.npy', ragged = '@lengths.npy' }
        views.v.source = 'a'""")
    os.utime(tmp_path / "lengths.npy")
    time.sleep(1)
    assert np.load(point / "v/39999.npy") == [39_999]


@pytest.mark.parametrize("path", ["data/a.npy", "link.npy"])
def test_a_new_way_to_old_data_moves_the_mtime(path, tmp_path, arrayfs):
    for number, name in enumerate(["data", "new"]):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "a.npy", [number])
    (tmp_path / "latest").symlink_to("data")
    (tmp_path / "link.npy").symlink_to("latest/a.npy")
    config = arrayfs.config(f"sources.a.path = '{path}'")
    copy = ["run", config, "--", "cp", "-u", "{}/a.npy", "copy.npy"]
    arrayfs.output(*copy)
    time.sleep(0.05)
    if path == "link.npy":
        (tmp_path / "latest").unlink()
        (tmp_path / "latest").symlink_to("new")
    else:
        (tmp_path / "data").rename(tmp_path / "old")
        (tmp_path / "new").rename(tmp_path / "data")
    arrayfs.output(*copy)
    assert np.load(tmp_path / "copy.npy") == [1]


def test_more_chunks_than_the_ledger_has_entries_for_stay_fresh(tmp_path, arrayfs):
    a = zarr.create_array(tmp_path / "a.zarr", shape=(120_000,), chunks=(1,), dtype="u1")
    view = arrayfs.mount("mount.memory = '64MiB'\nsources.a.path = 'a.zarr'") / "a.bin"
    before = view.read_bytes(), view.stat().st_mtime_ns
    time.sleep(1)
    assert (view.read_bytes(), view.stat().st_mtime_ns) == before
    for index in 0, 119_999:
        a[index] = 5
        time.sleep(1.5)
        assert view.read_bytes()[index] == 5


def test_a_longer_remote_array_is_not_taken_for_growth(tmp_path, web, arrayfs):
    for name, rows in {"a": 16, "b": 20}.items():
        zarr.create_array(tmp_path / name, data=np.full((rows, 1 << 20), rows, "u1"), chunks=(1, 1 << 20))
    with open(arrayfs.mount(f"sources.a.path = '{web.url}/a'") / "a.bin", "rb") as file:
        assert os.pread(file.fileno(), 1, (16 << 20) - 1) == bytes([16])
        (tmp_path / "a").rename(tmp_path / "old")
        (tmp_path / "b").rename(tmp_path / "a")
        with pytest.raises(OSError):
            os.pread(file.fileno(), 1, 0)
