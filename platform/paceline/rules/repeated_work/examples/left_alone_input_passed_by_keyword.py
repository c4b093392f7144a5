# Another function mutates an input, which it takes by keyword.

# --- given
# hypothesis.speculative = true

# --- left alone
import torch
def table(size):
    return torch.arange(size) * scale
for step in range(9000):
    codes = table(size)  # <- suspect
    optimizer.step()  # <- update
    halve(1, by=scale)
def halve(count, by):
    by.div_(2)
