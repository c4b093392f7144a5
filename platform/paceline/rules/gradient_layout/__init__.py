"""A dense gradient that is nearly all zeros, or a sparse one that costs more than a dense one would.

Evidence: A large dense gradient uses under a tenth of its rows, or a sparse one has more entries than rows.
Experiment: `embedding_gradients=sparse` or `dense`
Fix: Add or remove `sparse=True`.
Limits: Only located if the optimizer refuses the other layout. Not under `run`.
"""
