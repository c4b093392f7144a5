"""Imported by smoothed_loss.py."""

import numpy as np


class Meter:
    def __init__(self, window=None):
        self.values, self.window = [], window or 0

    def add(self, values):
        self.values.extend(values)

    def median(self):
        return np.median(self.values[-self.window :])
