# The hook is removed before a `return` that runs no module.

# --- given
# setting = true

# --- before
def train_step():
    register_module_forward_hook(watch)  # <- suspect
    loss.backward()
    return loss.item()

# --- after: remove the hook after use
def train_step():
    handle = register_module_forward_hook(watch)
    loss.backward()
    handle.remove()
    return loss.item()
