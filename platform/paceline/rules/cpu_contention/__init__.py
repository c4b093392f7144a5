"""Something else has the cores: the host, a quota, another process, or a thread of the script's own.

Evidence: The host, a CPU quota or other processes take the cores.
Experiment: None
Fix: Advice: dedicated cores.
Limits: Stays suspected.
"""
