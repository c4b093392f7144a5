"""Whichever ranks of a job are on one node, the others wait for them.

Evidence: The straggler is on one node.
Experiment: The ranks move on by one node, twice
Fix: Leave the node out.
Limits: Located if the slowness stays with the node; otherwise the question may stay open.
"""
