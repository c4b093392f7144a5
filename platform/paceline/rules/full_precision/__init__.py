"""Products and convolutions in float32 leave the tensor cores unused."""
