"""The ranks of a job are given unequal work in a step, so all wait for the one with the most."""
