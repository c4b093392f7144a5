# The score ends the training.

# --- given
# purpose.evaluates = true

# --- left alone
for step in range(900):
    optimizer.step()  # <- update
    model.eval()
    value = score()  # <- suspect
    model.train()
    if value < 0.1:
        break
    tick()
