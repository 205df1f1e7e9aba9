"""The benchmark. It prints Markdown tables; docs/performance.md says how to read them."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import scaling
import views
from datasets import datasets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only", nargs="*", help='words of the cases to run, or "scaling" for the second table'
    )
    parser.add_argument("--seed", type=int, default=1, help="changes the shapes")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of each array")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir(), "arrayfs-bench"))
    args = parser.parse_args()
    args.data.mkdir(exist_ok=True)
    data = datasets(args.data, args.seed, args.scale)
    with tempfile.TemporaryDirectory() as folder:
        if args.only != ["scaling"]:
            views.report(data, Path(folder), args.runs, args.only or [""])
        if not args.only or "scaling" in args.only:
            scaling.report(data, Path(folder), args.runs)


if __name__ == "__main__":
    main()
