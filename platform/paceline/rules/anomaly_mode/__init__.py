"""Autograd's anomaly detection, left on after debugging."""
