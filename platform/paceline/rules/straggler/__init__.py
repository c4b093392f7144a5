"""One rank of a job does more than the others, and they wait for it."""
