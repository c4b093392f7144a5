# The value is changed in the flag's default.

# --- given
# setting = 4

# --- before
parser.add_argument("--workers", default=2)
loader = DataLoader(data, num_workers=args.workers)  # <- loader

# --- after: pass num_workers=4
parser.add_argument("--workers", default=4)
loader = DataLoader(data, num_workers=args.workers)
