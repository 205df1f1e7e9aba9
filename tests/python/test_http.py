"""What is too slow for `cargo test`, or needs TLS or an environment of its own."""

import json
import ssl
import threading

import numpy as np
import pytest
import trustme
import zarr

DATA = np.arange(1000, dtype="<i4")


@pytest.fixture(autouse=True)
def data(tmp_path):
    (tmp_path / "bucket").mkdir()
    np.save(tmp_path / "bucket/a.npy", DATA)


def test_a_stall_is_retried(arrayfs, web):
    over = threading.Event()
    web.fault = lambda path: len(web.requests) == 1 and over.wait() and 500
    assert arrayfs.output("cat", f"{web.url}/bucket/a.npy", "a.bin") == DATA.tobytes()
    over.set()


def test_an_outage_is_waited_for_once_and_then_recovered_from(arrayfs, web, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=DATA, chunks=(1000,))
    point = arrayfs.mount(f'sources.a.path = "{web.url}/a.zarr"')
    web.fault = lambda path: 500
    with pytest.raises(OSError):
        (point / "a.bin").read_bytes()
    assert "500 Internal" in (point / ".arrayfs/errors.log").read_text()
    # One round of backoff takes about 15 requests.
    assert 10 < sum(path == "a.zarr/c/0" for path, _ in web.requests) < 24

    web.fault = lambda path: None
    assert (point / "a.bin").read_bytes() == DATA.tobytes()


def test_https_needs_a_trusted_certificate(arrayfs, web, tmp_path, monkeypatch):
    authority = trustme.CA()
    web.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(web.tls)
    assert "certificate" in arrayfs.failure("ls", f"{web.url}/bucket/a.npy")

    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    assert arrayfs.output("cat", f"{web.url}/bucket/a.npy", "a.bin") == DATA.tobytes()


def test_loopback_is_not_proxied(arrayfs, web, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", web.url.replace("//", "//proxy:user@"))
    monkeypatch.setenv("NO_PROXY", "")
    arrayfs.output("ls", f"{web.url}/bucket/a.npy")
    assert not any("Proxy-Authorization" in headers for _, headers in web.requests)


@pytest.mark.parametrize("status", [None, 403])
def test_no_secret_is_logged(arrayfs, web, monkeypatch, status):
    web.fault = lambda path: 503 if len(web.requests) == 1 else status
    monkeypatch.setenv("RUST_LOG", "trace")
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN":
        monkeypatch.setenv(name, "hunter2")
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)
    for url in web.url.replace("//", "//me:hunter2@") + "/bucket/a.npy?key=hunter2", "s3://bucket/a.npy":
        done = arrayfs.run("cat", arrayfs.config(f'sources.a.path = "{url}"'), "a.json")
        assert done.returncode == bool(status)
        assert b"hunter2" not in done.stdout + done.stderr
    assert web.requests[-1][1]["x-amz-security-token"] == "hunter2"


def test_the_instance_role_is_asked_for_only_on_request(arrayfs, web, tmp_path, monkeypatch):
    role = {"AccessKeyId": "ROLE", "SecretAccessKey": "s", "Token": "t", "Expiration": "2999-01-01T00:00:00Z"}
    roles = tmp_path / "latest/meta-data/iam/security-credentials"
    (tmp_path / "latest/api").mkdir(parents=True)
    (tmp_path / "latest/api/token").write_text("session")
    roles.parent.mkdir(parents=True)

    def answer_as_metadata_service(path):
        # One path is first the list of roles, and then the folder that holds them.
        if path.endswith("credentials/"):
            roles.write_text("reader")
        elif path.endswith("/reader"):
            roles.unlink()
            roles.mkdir()
            (roles / "reader").write_text(json.dumps(role))

    web.fault = answer_as_metadata_service
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", web.url)
    source = f'[sources.a]\npath = "s3://bucket/a.npy"\nendpoint = "{web.url}"\n'

    arrayfs.output("ls", arrayfs.config(source))
    assert all(path == "bucket/a.npy" and "Authorization" not in headers for path, headers in web.requests)
    arrayfs.output("ls", arrayfs.config(source + 'credentials = "instance"'))
    assert "Credential=ROLE/" in web.requests[-1][1]["Authorization"]


@pytest.mark.parametrize(
    ("keys", "host", "name"),
    [
        ("endpoint = 'http://s3.store.test'", "s3.store.test", "data/a.npy"),
        ("endpoint = 'http://data.store.test'", "data.store.test", "data/a.npy"),
        ("endpoint = 'http://data.s3.store.test'", "data.s3.store.test", "a.npy"),
        ("endpoint = 'http://store.test', addressing = 'virtual'", "data.store.test", "a.npy"),
        ("endpoint = 'http://data.s3.store.test', addressing = 'path'", "data.s3.store.test", "data/a.npy"),
    ],
)
def test_a_buckets_name_goes_in_the_host_or_the_path(keys, host, name, tmp_path, web, arrayfs, monkeypatch):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    np.save(tmp_path / name, np.arange(3, dtype="u1"))
    # As the proxy, the loopback server gets every request, and no name is looked up.
    environment = {
        "HTTP_PROXY": web.url,
        "NO_PROXY": "",
        "AWS_ACCESS_KEY_ID": "a",
        "AWS_SECRET_ACCESS_KEY": "b",
    }
    for variable, value in environment.items():
        monkeypatch.setenv(variable, value)
    config = arrayfs.config(f"sources.a = {{ path = 's3://data/a.npy', credentials = 'anonymous', {keys} }}")
    assert arrayfs.output("cat", config, "a.bin") == b"\0\1\2"
    assert {(path, headers["Host"], headers["Authorization"]) for path, headers in web.requests} == {
        (name, host, None)
    }
