"""The parts of the slowdown detector, whose entry point is `analysis.shape`.

Each module looks for one way in which a series of times gets slower, and returns a `Contrast` of slow and fast
entries. `series` has the primitives that they share.
"""
