# The test needs the reduced value itself.

# --- left alone
for step in range(9):
    optimizer.step()  # <- update
    mean = loss.detach().clone()
    dist.all_reduce(mean)  # <- suspect
    if mean > 1:
        print(mean)
