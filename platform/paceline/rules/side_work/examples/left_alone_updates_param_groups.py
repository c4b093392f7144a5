# The score decides on the optimizer's options.

# --- given
# purpose.evaluates = true

# --- left alone
for step in range(900):
    optimizer.step()  # <- update
    model.eval()
    value = score()  # <- suspect
    model.train()
    if value > best:
        optimizer.param_groups[0].update(lr=0)
    tick()
