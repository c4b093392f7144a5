"""cudnn.benchmark: on, where each new shape has to be timed again; or off, where one timing would serve for all.

Evidence: `cudnn.benchmark` is on and shapes keep changing, or off with fixed shapes.
Experiment: `cudnn_benchmark`
Fix: Flip the flag.
Limits: The second case is reported only if it gains.
"""
