"""Attention as a product, a softmax and a product writes out all its scores.

Evidence: A product, a softmax and a product, in a row.
Experiment: Its patch, in `fix`
Fix: `scaled_dot_product_attention`.
Limits: No patch if the attention weights are used elsewhere.
"""
