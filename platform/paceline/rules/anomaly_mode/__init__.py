"""Autograd's anomaly detection, left on after debugging.

Evidence: Steady. The flag, and who set it.
Experiment: `anomaly_off`
Fix: Remove the call.
"""
