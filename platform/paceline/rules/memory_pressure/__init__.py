"""Memory that grows until the system has to page, or the GPU's allocator has to retry.

Evidence: Memory grows until it pages or will run out; or the GPU's allocator retries.
Experiment: `release_memory`
Fix: Advice: keep less; allocator settings.
Limits: Has a line only if a container grows.
"""
