# The `return` still needs the hook.

# --- given
# setting = true

# --- left alone
def train_step():
    register_module_forward_hook(watch)  # <- suspect
    loss.backward()
    return net(x).item()
