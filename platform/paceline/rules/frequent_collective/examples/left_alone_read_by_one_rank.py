# The other ranks would never join a reduce under this test.

# --- left alone
for step in range(9):
    optimizer.step()  # <- update
    mean = loss.detach().clone()
    dist.all_reduce(mean)  # <- suspect
    if rank == 0:
        print(mean)
