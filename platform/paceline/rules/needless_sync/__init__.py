"""Gradients are exchanged after every backward pass, though only the last before an update has to.

Evidence: Gradients are exchanged several times for one update.
Experiment: `sync_once`
Fix: `no_sync()`.
Limits: Patched only if all ranks agree on which pass is last.
"""
