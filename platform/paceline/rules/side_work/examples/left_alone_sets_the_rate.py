# The score decides on the learning rate.

# --- given
# purpose.evaluates = true

# --- left alone
for step in range(900):
    optimizer.step()  # <- update
    model.eval()
    value = score()  # <- suspect
    model.train()
    if value > best:
        group["lr"] /= 2
    tick()
