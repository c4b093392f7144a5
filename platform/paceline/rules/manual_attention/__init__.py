"""Attention as a product, a softmax and a product writes out all its scores."""
