"""One rank of a job does more than the others, and they wait for it.

Evidence: One rank is late, and a statement takes longer there.
Experiment: Throttling
Fix: As for `side_work`.
"""
