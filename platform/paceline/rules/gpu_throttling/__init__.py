"""The GPU lowers its clock, for heat or for power.

Evidence: The clock falls, and NVML gives heat or a lowered power limit as the reason.
Experiment: None
Fix: Advice: cooling, or a higher limit.
Limits: Stays suspected.
"""
