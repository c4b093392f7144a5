# A plain file is rewound, and its close() goes.

# --- given
# setting = true

# --- before
def read_header(path):
    file = open(path, "rb")  # <- suspect
    header = file.read(16)
    file.close()
    return header

# --- after: keep the file open
import functools

import os

@functools.lru_cache(maxsize=32)
def open_once(path, process):
    # One handle for each process: loader workers must not share it.
    return open(path, "rb")


def read_header(path):
    file = open_once(path, os.getpid())
    file.seek(0)
    header = file.read(16)
    return header
