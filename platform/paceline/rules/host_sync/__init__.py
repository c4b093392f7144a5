"""Reading a value back from the GPU makes the host wait, and then leaves the GPU with nothing queued.

Evidence: The GPU idles during and after the host's waits. With no trace: read-backs in each step, and an idle GPU.
Experiment: `rare_reads`
Fix: Read a sum, a list or a last value after the loop; `tolist()`; no `synchronize()`.
Limits: The experiment skips no read that could steer the script.
"""
