# Returning a module does not run it.

# --- given
# setting = true

# --- before
def train_step():
    register_module_forward_hook(watch)  # <- suspect
    loss.backward()
    return float(loss), net

# --- after: remove the hook after use
def train_step():
    handle = register_module_forward_hook(watch)
    loss.backward()
    handle.remove()
    return float(loss), net
