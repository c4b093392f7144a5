# The ranks could disagree on when the value is read.

# --- left alone
for step in range(9):
    optimizer.step()  # <- update
    mean = loss.detach().clone()
    dist.all_reduce(mean)  # <- suspect
    if random.random() < 0.1:
        print(mean)
