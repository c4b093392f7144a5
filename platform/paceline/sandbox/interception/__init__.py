"""The sandbox for systems that permit no overlay: file operations are redirected from within Python.

`shadow` is the copy-on-write view. `file_functions` and `libraries` send Python's and libraries' file operations
through it, `audit` refuses those that slip past, and `children` keeps other programs working.
"""
