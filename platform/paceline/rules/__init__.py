"""One folder for each cause or setting. No list names them: they are found by their files.

`detect.py` finds the cause in a recording. `runtime.py` acts inside the measured process, and may import only the
standard library and torch. `fix.py` edits the user's source, and `examples/` shows each edit before and after.
"""
