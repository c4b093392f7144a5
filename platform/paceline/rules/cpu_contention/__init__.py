"""Something else has the cores: the host, a quota, another process, or a thread of the script's own.

Evidence: Steal, throttling or other processes.
Experiment: None
Fix: Dedicated cores.
Limits: Has no line, so stays suspected.
"""
