# A constant that something else uses stays.

# --- given
# setting = 4

# --- before
WORKERS = 2
loader = DataLoader(data, num_workers=WORKERS)  # <- loader
pool = Pool(WORKERS)

# --- after: pass num_workers=4
WORKERS = 2
loader = DataLoader(data, num_workers=4)
pool = Pool(WORKERS)
