# One iterator serves all steps, and begins again at its end.

# --- given
# setting = true

# --- before
loader = DataLoader(data, shuffle=True)  # <- loader
for step in range(5):
    batch = next(iter(loader))  # <- suspect

# --- after: keep one iterator
loader = DataLoader(data, shuffle=True)


def endless(loader):
    while True:
        yield from loader


batches = endless(loader)
for step in range(5):
    batch = next(batches)
