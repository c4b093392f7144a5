"""Whichever ranks of a job are on one node, the others wait for them.

Evidence: The straggler is on one node.
Experiment: Moving the ranks, twice
Fix: Advice: leave the node out.
Limits: Located if the slowness stays with the node.
"""
