# An evaluation is throttled with its modes and with what uses its result.

# --- given
# purpose.evaluates = true

# --- before
for step in range(900):
    optimizer.step()  # <- update
    model.eval()
    value = score()  # <- suspect
    model.train()
    print(value)
    tick()

# --- after: evaluate once in 50 times
for step in range(900):
    optimizer.step()
    if step % 50 == 0 or step == 899:
        model.eval()
        value = score()
        model.train()
        print(value)
    tick()
