"""cuDNN transposes each tensor for its convolution, and back."""
