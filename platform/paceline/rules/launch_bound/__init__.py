"""The GPU runs its kernels faster than the host can launch them."""
