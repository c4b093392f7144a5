"""DistributedDataParallel searches each step's graph for unused parameters, and there are none."""
