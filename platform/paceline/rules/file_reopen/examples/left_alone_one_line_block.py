# A `with` on one line cannot be unwrapped, and the cached function alone would change nothing.

# --- given
# setting = true

# --- left alone
def read(path):
    with open(path) as file: return file.read()  # <- suspect
