"""Lists, arrays, frames and tensors that are converted one element or one row at a time.

Evidence: A tensor from a long list, a data frame read by row, many scalars read from tensors, or a library's warning.
Experiment: `bulk_tensors`, for a list of arrays
Fix: Join arrays first; read columns as arrays.
"""
