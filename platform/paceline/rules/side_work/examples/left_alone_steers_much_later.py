# The score steers the learning rate, through another variable and after the checked steps.

# --- given
# purpose.evaluates = true

# --- left alone
for step in range(900):
    optimizer.step()  # <- update
    model.eval()
    value = score()  # <- suspect
    model.train()
    smooth = 0.9 * smooth + value
    if step > 500:
        plateau.step(smooth)
    tick()
