"""Memory that grows until the system has to page, or the GPU's allocator has to retry.

Evidence: Memory grows, with paging or a projected end; or the GPU's allocator retries.
Experiment: `release_memory`
Fix: Keep less; allocator settings.
Limits: The line is the growing container's, if any.
"""
