# The hook is registered once.

# --- given
# setting = true

# --- before
for step in range(9):
    model.register_forward_hook(watch)  # <- suspect
    model(x).backward()
    optimizer.step()  # <- update

# --- after: register the hook once, before the loop
model.register_forward_hook(watch)
for step in range(9):
    model(x).backward()
    optimizer.step()
