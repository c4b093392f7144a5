# An object that is called may be a network, whose weights anything can change.

# --- given
# hypothesis.speculative = true

# --- left alone
import torch
def table(size):
    return teacher(size)
for step in range(9000):
    codes = table(size)  # <- suspect
    optimizer.step()  # <- update
