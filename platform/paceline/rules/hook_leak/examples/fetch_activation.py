# A hook that only fetches an activation is removed after the call.

# --- given
# setting = true

# --- before
def peek(self, x):
    self.net[3].register_forward_hook(keep)  # <- suspect
    y = self.net(x)
    return y

# --- after: remove the hook after use
def peek(self, x):
    handle = self.net[3].register_forward_hook(keep)
    y = self.net(x)
    handle.remove()
    return y
