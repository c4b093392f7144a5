"""Paired tests of a change, and the engine that runs them within a budget."""
