# A barrier in each step is removed.

# --- before
for step in range(9):
    optimizer.step()  # <- update
    print(step)
    dist.barrier()  # <- suspect

# --- after: remove the barrier
for step in range(9):
    optimizer.step()
    print(step)
