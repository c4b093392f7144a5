"""DistributedDataParallel searches each step's graph for unused parameters, and there are none.

Evidence: `find_unused_parameters=True`, and none was unused.
Experiment: `all_parameters_used`
Fix: Turn it off.
"""
