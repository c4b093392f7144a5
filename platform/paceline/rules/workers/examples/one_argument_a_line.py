# A call with a line for each argument gets another line.

# --- given
# setting = 4

# --- before
loader = DataLoader(  # <- loader
    data,
    shuffle=True,  # a new order in each epoch
)

# --- after: pass num_workers=4
loader = DataLoader(
    data,
    shuffle=True,  # a new order in each epoch
    num_workers=4,
)
