"""What the tests share: the binary, mounting, and a web server on loopback."""

import os
import ssl
import subprocess
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def no_cloud_account(monkeypatch: pytest.MonkeyPatch) -> None:
    """Keeps the account of whoever runs the tests out of them."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)


@dataclass
class Arrayfs:
    """Runs the binary in a test's folder."""

    binary: Path
    folder: Path
    points: list[Path] = field(default_factory=list)

    def run(self, *args: object) -> subprocess.CompletedProcess[bytes]:
        command = [str(arg) for arg in (self.binary, *args)]
        return subprocess.run(command, cwd=self.folder, capture_output=True, timeout=120, check=False)

    def output(self, *args: object) -> bytes:
        done = self.run(*args)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    def failure(self, *args: object) -> str:
        done = self.run(*args)
        assert done.returncode == 1, done.stderr.decode()
        return done.stderr.decode()

    def config(self, text: str) -> Path:
        path = self.folder / "config.toml"
        path.write_text(text)
        return path

    def mount(self, config: str) -> Path:
        """Mounts a config, given as text, until the test ends."""
        point = self.folder / f"mnt{len(self.points)}"
        self.output("mount", self.config(config), point)
        self.points.append(point)
        return point


@pytest.fixture
def arrayfs(tmp_path: Path) -> Iterator[Arrayfs]:
    program = Arrayfs(Path(os.environ.get("ARRAYFS", ROOT / "target/release/arrayfs")).resolve(), tmp_path)
    yield program
    for point in filter(os.path.ismount, program.points):
        program.output("unmount", "--force", point)


class WebServer(ThreadingHTTPServer):
    """Serves ranges of a folder's files, and keeps the path and headers of each request."""

    request_queue_size = 256

    def __init__(self, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), FileHandler)
        self.folder = folder
        self.requests: list[tuple[str, Message]] = []
        # It may wait, and may give a status to answer with in place of the file.
        self.fault: Callable[[str], int | None] = lambda path: None
        self.tls: ssl.SSLContext | None = None

    @property
    def url(self) -> str:
        return f"{'https' if self.tls else 'http'}://127.0.0.1:{self.server_port}"

    def finish_request(self, request, client_address) -> None:
        with self.tls.wrap_socket(request, server_side=True) if self.tls else request as connection:
            super().finish_request(connection, client_address)


class FileHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: WebServer

    def do_GET(self) -> None:
        name = unquote(urlsplit(self.path).path).lstrip("/")
        self.server.requests.append((name, self.headers))
        file = self.server.folder / name
        status = self.server.fault(name) or (200 if file.is_file() else 404)
        body = whole = file.read_bytes() if status == 200 else b""
        if whole and self.headers["Range"]:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            body = whole[first : last + 1]
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{len(whole)}")
            self.send_header("ETag", f'"{file.stat().st_mtime_ns}"')
        else:
            self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_PUT = do_GET

    def log_message(self, *args: object) -> None:
        pass


@pytest.fixture
def web(tmp_path: Path) -> Iterator[WebServer]:
    """Serves the test's folder."""
    with WebServer(tmp_path) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()
