# A hook on something that the loop makes anew is removed after use.

# --- given
# setting = true

# --- before
for step in range(9):
    model = make()
    model.register_forward_hook(watch)  # <- suspect
    model(x).backward()
    optimizer.step()  # <- update

# --- after: remove the hook after use
for step in range(9):
    model = make()
    handle = model.register_forward_hook(watch)
    model(x).backward()
    optimizer.step()
    handle.remove()
