"""Prints the peak of each time step in this task's share of a folder."""

import os
import sys
from pathlib import Path

import numpy as np

task, tasks = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
steps = sorted(Path(sys.argv[1]).iterdir())
# Neighbouring steps share chunks, so each task takes one stretch, and not every nth step.
for step in steps[len(steps) * task // tasks : len(steps) * (task + 1) // tasks]:
    print(step.stem, np.load(step).max(), flush=True)
