"""Copies to the GPU that no compute hides, or that make the host wait."""
