"""The catch-all: a statement outside the model's arithmetic that takes a fifth of the time.

Evidence: Any other statement takes a fifth of the time outside the model; or a third inside it, only copying.
Experiment: None
Fix: Compute it once; a set or dictionary for lookups.
Limits: Unusual arithmetic is located from 60% of the time. One convolution with 85% is only suspected.
"""
