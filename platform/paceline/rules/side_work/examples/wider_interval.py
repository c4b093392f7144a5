# An interval that is there is widened. The last step is one of its own, so nothing is added.

# --- before
for step in range(1000):
    optimizer.step()  # <- update
    if step % 10 == 9:
        torch.save(model, path)  # <- suspect

# --- after: save 50 times less often
for step in range(1000):
    optimizer.step()
    if step % 500 == 499:
        torch.save(model, path)
