# Work that takes nearly all the time moves below the loop; or the loop gets a counter.

# --- given
# row.share = 0.95

# --- before
for epoch in range(9):
    for x, y in loader:
        optimizer.step()  # <- update
        torch.save(model, path)  # <- suspect

# --- after: save once an epoch
for epoch in range(9):
    for x, y in loader:
        optimizer.step()
    torch.save(model, path)

# --- after: save once in 500 times
for epoch in range(9):
    for step_2, (x, y) in enumerate(loader):
        optimizer.step()
        if step_2 % 500 == 0:
            torch.save(model, path)
    torch.save(model, path)
