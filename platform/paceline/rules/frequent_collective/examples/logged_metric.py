# Every rank reduces in the steps that one of them logs.

# --- before
for step in range(9):
    optimizer.step()  # <- update
    mean = loss.detach().clone()
    dist.all_reduce(mean)  # <- suspect
    if rank == 0 and step % 5 == 0:
        print(mean)

# --- after: reduce only in the steps that read the result
for step in range(9):
    optimizer.step()
    mean = loss.detach().clone()
    if step % 5 == 0:
        dist.all_reduce(mean)
    if rank == 0 and step % 5 == 0:
        print(mean)
