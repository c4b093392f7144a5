"""One run on one machine: start it, sample the hardware from outside, stop it."""
