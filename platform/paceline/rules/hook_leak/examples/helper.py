# A helper that only registers keeps its hook, and is called once.

# --- given
# setting = true

# --- before
def watch(model):
    model.register_forward_hook(note)  # <- suspect
for step in range(9):
    watch(model)
    optimizer.step()  # <- update

# --- after: set the hooks up once, before the loop
def watch(model):
    model.register_forward_hook(note)
watch(model)
for step in range(9):
    optimizer.step()
