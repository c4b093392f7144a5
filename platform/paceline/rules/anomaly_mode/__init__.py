"""Autograd's anomaly detection, left on after debugging.

Evidence: Autograd's anomaly detection is on.
Experiment: `anomaly_off`
Fix: Turn it off.
"""
