"""The GPU lowers its clock, for heat or for power.

Evidence: The clock falls, and NVML gives heat or a lowered power limit as the reason.
Experiment: None
Fix: Cooling, or the limit.
Limits: Has no line, so stays suspected.
"""
