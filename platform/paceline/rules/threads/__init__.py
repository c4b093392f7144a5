"""The size of torch's thread pool, and of every OpenMP and BLAS pool in the process."""
