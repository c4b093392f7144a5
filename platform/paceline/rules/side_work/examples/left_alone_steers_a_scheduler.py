# The score steers the learning rate.

# --- given
# purpose.evaluates = true

# --- left alone
for step in range(900):
    optimizer.step()  # <- update
    model.eval()
    value = score()  # <- suspect
    model.train()
    plateau.step(value)
    tick()
