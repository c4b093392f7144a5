# A file that is only read stays open, once for each process.

# --- given
# setting = true

# --- before
import h5py


class Frames:
    def __getitem__(self, index):
        with h5py.File(self.path, "r") as file:  # <- suspect
            return file["x"][index]

# --- after: keep the file open
import functools

import os

import h5py


@functools.lru_cache(maxsize=32)
def open_once(path, process):
    # One handle for each process: loader workers must not share it.
    return h5py.File(path, "r")


class Frames:
    def __getitem__(self, index):
        file = open_once(self.path, os.getpid())
        return file["x"][index]
