"""What runs inside the measured process. Standard library and torch only, on Python 3.10 or later."""
