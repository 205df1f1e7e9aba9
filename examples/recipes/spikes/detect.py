"""Stands in for a spike sorter: lists the deep troughs of a flat recording, by segment.

arrayfs run -- python detect.py {}/recording.bin
"""

import json
import sys
from pathlib import Path

import numpy as np

THRESHOLD = -500
BATCH = 60_000

path = Path(sys.argv[1])
description = json.loads(path.with_suffix(".json").read_text())
recording = np.memmap(path, "<i2", mode="r", shape=tuple(description["shape"]))
segment_starts = np.cumsum([0, *description["parts"]])

with path.with_name("spikes.csv").open("w") as spikes:
    print("segment,sample,channel", file=spikes)
    for start in range(0, len(recording), BATCH):
        for row, channel in np.argwhere(recording[start : start + BATCH] < THRESHOLD):
            segment = np.searchsorted(segment_starts, start + row, side="right") - 1
            print(segment, start + row - segment_starts[segment], channel, sep=",", file=spikes)
