# This trains on its first batch alone, perhaps on purpose.

# --- given
# setting = true

# --- left alone
loader = DataLoader(data)  # <- loader
for step in range(5):
    batch = next(iter(loader))  # <- suspect
