"""Sources that their own libraries change while arrayfs reads them, and changes that need root."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest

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
