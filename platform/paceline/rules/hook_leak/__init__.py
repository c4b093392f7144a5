"""Hooks that are registered again and again, and never removed.

Evidence: Module, global, tensor or optimizer hooks from one line pile up.
Experiment: `dedupe_hooks`
Fix: Register once, or remove the handle.
Limits: Needs 10 hooks on one object.
"""
