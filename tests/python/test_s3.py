"""Every format from a real S3 server, SeaweedFS on loopback, which checks signatures."""

import json
import socket
import subprocess
import time
from contextlib import ExitStack, suppress

import boto3
import h5py
import netCDF4
import numpy as np
import pytest
import safetensors.numpy
import zarr
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

KEY, SECRET = "reader", "hunter2hunter2"
DATA = np.random.default_rng(0).integers(0, 4000, (12, 40, 50), "<i4")


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [held.getsockname()[1] for held in sockets]


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """A client of a server whose bucket `private` needs the keys, and whose bucket `public` does not."""
    folder = tmp_path_factory.mktemp("s3")
    identities = [
        {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]},
        {"name": "anonymous", "actions": ["Read:public", "List:public"]},
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = ["weed", "server", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", f"-dir={folder}"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-master.volumeSizeLimitMB=16", "-volume.max=32", "-volume.minFreeSpace=0"]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    client = boto3.client(
        "s3",
        endpoint_url=f"http://127.0.0.1:{ports['s3.port']}",
        region_name="us-east-1",
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
        config=Config(signature_version="s3v4", retries={"max_attempts": 0}, proxies={}),
    )
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            wait_until_writable(client, server)
            yield client
        finally:
            server.kill()


def wait_until_writable(client, server):
    deadline = time.monotonic() + 90
    for bucket in "private", "public":
        while True:
            with suppress(BotoCoreError, ClientError):
                client.create_bucket(Bucket=bucket)
            with suppress(BotoCoreError, ClientError):
                client.put_object(Bucket=bucket, Key="ready", Body=b"yes")
                break
            assert server.poll() is None and time.monotonic() < deadline, "SeaweedFS did not start"
            time.sleep(0.2)


@pytest.fixture
def upload(s3, tmp_path, monkeypatch):
    """Copies the test's folder to a bucket, and gives its URL there."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.meta.endpoint_url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)

    def upload(bucket="private"):
        for file in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
            s3.put_object(Bucket=bucket, Key=str(file.relative_to(tmp_path.parent)), Body=file.read_bytes())
        return f"s3://{bucket}/{tmp_path.name}"

    return upload


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("a", data=DATA, chunks=(5, 16, 16), compression="gzip")


def write_netcdf(path, kind):
    with netCDF4.Dataset(path, "w", format=kind) as file:
        dims = [file.createDimension(name, size) for name, size in zip("tyx", (None, 40, 50), strict=True)]
        file.createVariable("a", "i4", dims)[:] = DATA


def write_kerchunk(path):
    write_hdf5(path.with_suffix(".h5"))
    meta = {"zarr_format": 2, "shape": DATA.shape, "chunks": [5, 16, 16], "dtype": "<i4", "order": "C"}
    refs = {"a/.zarray": meta | {"compressor": {"id": "zlib", "level": 4}, "filters": None, "fill_value": 0}}
    with h5py.File(path.with_suffix(".h5")) as file:
        for chunk in map(file["a"].id.get_chunk_info, range(file["a"].id.get_num_chunks())):
            key = ".".join(map(str, np.array(chunk.chunk_offset) // meta["chunks"]))
            refs[f"a/{key}"] = [f"s3://private/{path.parent.name}/a.h5", chunk.byte_offset, chunk.size]
    path.write_text(json.dumps(refs))


def write_group(path):
    zarr.open_group(path, mode="w").create_array("deep/a", data=DATA, chunks=(5, 16, 16))


WRITERS = {
    "odd name+é=%41&.npy": lambda path: np.save(path, DATA),
    "a.npz": lambda path: np.savez_compressed(path, a=DATA),
    "a.safetensors": lambda path: safetensors.numpy.save_file({"a": DATA}, path),
    "v2.zarr": lambda path: zarr.create_array(path, data=DATA, chunks=(5, 16, 16), zarr_format=2),
    "shards.zarr": lambda path: zarr.create_array(path, data=DATA, chunks=(2, 8, 10), shards=(6, 40, 50)),
    "group.zarr": write_group,
    "a.h5": write_hdf5,
    "classic.nc": lambda path: write_netcdf(path, "NETCDF3_CLASSIC"),
    "four.nc": lambda path: write_netcdf(path, "NETCDF4"),
    "a.json": write_kerchunk,
}


@pytest.mark.parametrize("name", WRITERS)
def test_format(arrayfs, upload, tmp_path, name):
    WRITERS[name](tmp_path / name)
    point = arrayfs.mount(f'sources.a.path = "{upload()}/{name}"')
    np.testing.assert_array_equal(np.load(point / "a[3:9, ::-3, 7].npy"), DATA[3:9, ::-3, 7])
    np.testing.assert_array_equal(np.load(point / "a.npy"), DATA)


def test_raw_chunk_files_with_one_absent(arrayfs, upload, tmp_path):
    for number in 0, 2:
        DATA[4 * number : 4 * number + 4].tofile(tmp_path / f"{number:02}.bin")
    point = arrayfs.mount(f"""
        [sources.a]
        path = "{upload()}/{{0:02}}.bin"
        dtype = "<i4"
        shape = [12, 40, 50]
        chunks = [4, 40, 50]
        fill_value = -1
    """)
    expected = DATA.copy()
    expected[4:8] = -1
    np.testing.assert_array_equal(np.load(point / "a.npy"), expected)


@pytest.mark.parametrize("glob", ["y*/m*.npy", "y?/m*.npy", "**/*.npy"])
def test_globs_are_in_natural_order(arrayfs, upload, tmp_path, glob):
    for number, plane in enumerate(DATA):
        (tmp_path / f"y{number // 11}").mkdir(exist_ok=True)
        np.save(tmp_path / f"y{number // 11}/m{number}.npy", plane)
    (tmp_path / "y0/notes.txt").write_text("not an array")
    point = arrayfs.mount(f'sources.a = {{ path = "{upload()}/{glob}", stack = 0 }}')
    np.testing.assert_array_equal(np.load(point / "a.npy"), DATA)


def test_without_keys_access_is_anonymous(arrayfs, upload, s3, tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", DATA)
    public, private = upload("public"), upload("private")
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", s3.meta.endpoint_url)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "set together" in arrayfs.failure("ls", f"{public}/a.npy")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert arrayfs.output("cat", f"{public}/a.npy", "a.bin") == DATA.tobytes()
    assert "403" in arrayfs.failure("ls", f"{private}/a.npy")


def test_a_wrong_secret_is_named_and_not_shown(arrayfs, upload, tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", DATA)
    url = upload()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    for name in "a.npy", "*.npy":
        message = arrayfs.failure("ls", arrayfs.config(f'sources.a = {{ path = "{url}/{name}", stack = 0 }}'))
        assert "SignatureDoesNotMatch" in message and "hunter2" not in message


def test_a_presigned_url(arrayfs, upload, s3, tmp_path):
    write_hdf5(tmp_path / "a.h5")
    upload()
    url = s3.generate_presigned_url("get_object", {"Bucket": "private", "Key": f"{tmp_path.name}/a.h5"})
    assert arrayfs.output("cat", url, "a.bin") == DATA.tobytes()


def test_a_replaced_object_is_never_mixed_with_the_old(arrayfs, upload, s3, tmp_path):
    np.zeros(1 << 26, "u1").tofile(tmp_path / "a.bin")
    point = arrayfs.mount(f'sources.a = {{ path = "{upload()}/a.bin", dtype = "u1", shape = [-1] }}')
    with (point / "a.bin").open("rb") as file:
        assert file.read(1) == b"\0"
        s3.put_object(Bucket="private", Key=f"{tmp_path.name}/a.bin", Body=b"\1" * (1 << 26))
        file.seek(-1, 2)
        with pytest.raises(OSError):
            file.read(1)
    assert "replaced" in (point / ".arrayfs/errors.log").read_text()
