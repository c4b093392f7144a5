"""The training waits for its next batch.

Evidence: Waiting for batches takes a third of the time.
Experiment: `workers`, `batched_fetch`, then `replay_batch`
Fix: Index once a batch; do less per sample.
Limits: Needs a DataLoader. Replaying proves only that loading is the limit. A loader's own `__iter__` is only located.
"""
