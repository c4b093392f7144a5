"""Run one trial on one machine: start it, sample the hardware from outside, and stop it. See `trial.run_trial`."""
