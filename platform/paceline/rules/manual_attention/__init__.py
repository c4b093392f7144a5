"""Attention as a product, a softmax and a product writes out all its scores.

Evidence: A matrix product, a softmax and another product.
Experiment: Its patch, in `fix`
Fix: `scaled_dot_product_attention`.
Limits: No patch if the attention weights are used elsewhere.
"""
