"""Running arrayfs for the benchmark, and the ways in which programs read a flat file."""

from __future__ import annotations

import json
import mmap
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

ARRAYFS = os.environ.get("ARRAYFS", str(Path(__file__).parent.parent / "target/release/arrayfs"))
Keys = Mapping[str, object]


def toml(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(str(value) if isinstance(value, Path) else value)


def configure(folder: Path, source: Keys, *views: Keys, **mount: object) -> Path:
    """A config whose last view is `v`, and in which each view is of the one before."""
    names = ["s", *(f"step{n}" for n in range(len(views) - 1)), "v"]
    lines = [f"mount = {toml(mount)}", f"sources.s = {toml(source)}"]
    lines += [f"views.{names[n + 1]} = {toml({'source': names[n], **view})}" for n, view in enumerate(views)]
    config = folder / "config.toml"
    config.write_text("\n".join(lines))
    return config


class Clock:
    """Starts when it is made. What is done after `stop`, such as unmounting, does not count."""

    def __init__(self) -> None:
        self.seconds: float | None = None
        self.restart()

    def restart(self) -> None:
        self.start = time.perf_counter()

    def stop(self) -> float:
        if self.seconds is None:
            self.seconds = time.perf_counter() - self.start
        return self.seconds


def median_seconds(jobs: Mapping[str, Callable[[Clock], object]], runs: int) -> dict[str, float]:
    """The jobs take turns, after a round that warms the page cache. A hopeless one is run once."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(runs + 1):
        for name, job in jobs.items():
            if times[name] and min(times[name]) > 1 + 4 * min(map(min, times.values())):
                continue
            clock = Clock()
            job(clock)
            times[name].append(clock.stop())
    return {name: statistics.median(each[1:] or each) for name, each in times.items()}


@contextmanager
def mounted(config: Path, clock: Clock) -> Iterator[Path]:
    point = config.with_name("mnt")
    subprocess.run([ARRAYFS, "mount", config, point], check=True)
    try:
        yield point
        clock.stop()
    finally:
        subprocess.run([ARRAYFS, "unmount", point], check=True)


def peak_memory(point: Path) -> int:
    pid = json.loads((point / ".arrayfs/stats.json").read_text())["pid"]
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024


def by_read(files: list[Path], out: memoryview) -> None:
    for path in files:
        with path.open("rb", buffering=0) as file:
            out = out[file.readinto(out) :]


def by_small_reads(files: list[Path], out: memoryview) -> None:
    for path in files:
        with path.open("rb", buffering=0) as file:
            while count := file.readinto(out[:4096]):
                out = out[count:]


def by_mmap(files: list[Path], out: memoryview) -> None:
    for path in files:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
            out[: len(mapped)] = mapped
            out = out[len(mapped) :]


def by_four_readers(files: list[Path], out: memoryview) -> None:
    """Each reads its own quarter."""
    size = files[0].stat().st_size

    def read(quarter: int) -> None:
        at, end = len(out) * quarter // 4, len(out) * (quarter + 1) // 4
        while at < end:
            with files[at // size].open("rb", buffering=0) as file:
                at += os.preadv(file.fileno(), [out[at:end]], at % size)

    with ThreadPoolExecutor(4) as readers:
        list(readers.map(read, range(4)))


READERS = {"read": by_read, "4 kB": by_small_reads, "mmap": by_mmap, "4 readers": by_four_readers}


def cat(config: Path, file: str = "v.bin") -> None:
    subprocess.run([ARRAYFS, "cat", config, file], check=True, stdout=subprocess.DEVNULL)
