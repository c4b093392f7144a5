"""One folder for each cause or setting. No list names them: they are found by their files.

    __init__.py   describes the rule; a cause's Evidence, Experiment, Fix and Limits become its row in docs/causes.md
    detect.py     finds the cause in a recording or a profiler's trace (see cause.py)
    instrument.py takes a measurement that only this rule reads, inside the measured process
    attach.py     finds it from outside a running process, and imports nothing heavy (see outside.py)
    runtime.py    acts inside the measured process, and imports only the standard library and torch
    fix.py        edits the user's source; examples/ shows each edit before and after

A rule raises a `Hypothesis`. A `Finding` adds what experiments have shown of it, and ranking.py orders the findings.
"""
