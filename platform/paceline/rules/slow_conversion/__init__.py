"""Lists, arrays, frames and tensors that are converted one element or one row at a time."""
