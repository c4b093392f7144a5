"""The catch-all: a statement outside the model's arithmetic that takes a fifth of the time.

Evidence: Any other statement or helper takes a fifth of the time outside the model, or a third in it only copying.
Experiment: None; a replay measures its cost
Fix: By its syntax.
Limits: Arithmetic outside the usual layers is located from 60%. One convolution with 85% is only suspected.
"""
