# The command line overrides the default, so the call is changed.

# --- given
# setting = 4
# args = ["--workers=8"]

# --- before
parser.add_argument("--workers", default=2)
loader = DataLoader(data, num_workers=args.workers)  # <- loader

# --- after: pass num_workers=4
parser.add_argument("--workers", default=2)
loader = DataLoader(data, num_workers=4)
