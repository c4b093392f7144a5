# The statement goes, with the import that only it needed.

# --- given
# setting = true

# --- before
"""Train."""

import os

os.environ["CUDA_LAUNCH_BLOCKING"] = "1"  # <- suspect

import torch

# --- after: leave CUDA_LAUNCH_BLOCKING unset
"""Train."""

import torch
