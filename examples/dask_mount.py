"""Reads a view on a Dask cluster. Each worker mounts the config, and each task reads whole chunks.

    python examples/dask_mount.py tcp://scheduler:8786 config.toml VIEW

Workers need `arrayfs` on their PATH, and the credentials of the sources in their environment.
"""

# Much of Dask has no annotations.
# mypy: allow-untyped-calls

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, Worker, WorkerPlugin, get_worker
from numpy.typing import NDArray


class Mount(WorkerPlugin):
    """Keeps a config mounted on every worker, including those that join later."""

    name = "arrayfs"

    def __init__(self, config: str) -> None:
        """`config` is the text of a config whose sources are URLs or absolute paths."""
        self.config = config

    def setup(self, worker: Worker) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="arrayfs-"))
        (self.folder / "config.toml").write_text(self.config)
        subprocess.run(["arrayfs", "mount", "config.toml", "mnt"], cwd=self.folder, check=True)

    def teardown(self, worker: Worker) -> None:
        subprocess.run(["arrayfs", "unmount", "--force", "mnt"], cwd=self.folder, check=True)
        (self.folder / "mnt").rmdir()
        (self.folder / "config.toml").unlink()
        self.folder.rmdir()


def mounted(name: str) -> Path:
    """A file in the mount of the worker that runs this task."""
    folder: Path = vars(get_worker().plugins[Mount.name])["folder"]
    return folder / "mnt" / name


def describe(view: str) -> Any:
    return json.loads(mounted(f"{view}.json").read_text())


def read_block(view: str, block_info: dict[None, Any]) -> NDArray[Any]:
    # A slice is a file of its own, so read-ahead cannot run on into another task's chunks.
    ranges = ",".join(f"{start}:{stop}" for start, stop in block_info[None]["array-location"])
    block: NDArray[Any] = np.load(mounted(f"{view}[{ranges}].npy"))
    return block


def open_view(client: Client, view: str, chunks_per_axis: int = 1) -> da.Array:
    """The view as a Dask array. A task takes up to `chunks_per_axis` chunks along each axis."""
    about = client.submit(describe, view, pure=False).result()
    if None in about["chunks"]:
        raise ValueError(f"{view} has too many chunks along an axis to list: open a slice of it")
    blocks = tuple(
        tuple(sum(runs[first : first + chunks_per_axis]) for first in range(0, len(runs), chunks_per_axis))
        for runs in about["chunks"]
    )
    empty = np.empty((0,) * len(blocks), about["dtype"])
    array: da.Array = da.map_blocks(read_block, view, chunks=blocks, dtype=empty.dtype, meta=empty)
    return array


def main(scheduler: str, config: str, view: str) -> None:
    with Client(scheduler) as client:
        client.register_plugin(Mount(Path(config).read_text()))
        try:
            print(open_view(client, view, chunks_per_axis=4).mean().compute())
        finally:
            client.unregister_worker_plugin(Mount.name)


if __name__ == "__main__":
    main(*sys.argv[1:])
