# Each guard is tried alone, and then both together.

# --- given
# interventions = [{flush_denormals = true, guard_exp = true}]

# --- before
import torch

weights = torch.exp(-distance / width)  # <- suspect

# --- after: clamp the argument of exp
import torch

weights = torch.exp((-distance / width).clamp(min=-60))

# --- after: flush subnormal numbers
import torch

torch.set_flush_denormal(True)

weights = torch.exp(-distance / width)

# --- after: flush subnormal numbers, and clamp the argument of exp
import torch

torch.set_flush_denormal(True)

weights = torch.exp((-distance / width).clamp(min=-60))
