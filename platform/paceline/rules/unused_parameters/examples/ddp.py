# The search for unused parameters is turned off.

# --- given
# setting = true

# --- before
model = DistributedDataParallel(net, find_unused_parameters=True)

# --- after: pass find_unused_parameters=False
model = DistributedDataParallel(net, find_unused_parameters=False)
