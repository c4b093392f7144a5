"""The timing hooks, which connect torch to the tracker. Nothing here may change a result or stop a training.

Most of them run in every step. Where they catch errors in place and do not use the error guard, it is to spare a frame.
"""
