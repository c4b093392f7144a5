"""Keep a trial from the user's services.

A seccomp filter hands each call that names an address to a supervisor outside the trial, which lets it go on or
refuses it. The filter binds C code and child programs too, and needs neither root nor user namespaces.
"""
