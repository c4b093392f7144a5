"""Memory that grows until the system has to page, or the GPU's allocator has to retry."""
