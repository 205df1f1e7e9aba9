"""Prints a batch of sequences from random places in a file of tokens.

arrayfs run -- python batch.py {}/train.bin
"""

import sys

import numpy as np

BATCH, CONTEXT = 8, 64

tokens = np.memmap(sys.argv[1], np.uint16, mode="r")
for start in np.random.default_rng(0).integers(0, len(tokens) - CONTEXT, BATCH):
    print(start, *tokens[start : start + CONTEXT])
