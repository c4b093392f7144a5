"""Reading a value back from the GPU makes the host wait, and then leaves the GPU with nothing queued.

Evidence: The host reads values back from the GPU, which then idles.
Experiment: `rare_reads`
Fix: Read after the loop; `tolist()`; remove `synchronize()`.
Limits: The experiment skips no read that could steer the script.
"""
