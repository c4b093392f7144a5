"""The training waits for its next batch.

Evidence: Waiting for batches takes 35% of the time, or idles the GPU.
Experiment: `workers`, `batched_fetch`, then `replay_batch`
Fix: Add workers; index a `TensorDataset` once a batch.
Limits: Needs a DataLoader. Replaying proves only that loading is the limit. A loader's own `__iter__` is only located.
"""
