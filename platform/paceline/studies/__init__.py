"""One module a command: it plans runs, and reads their recordings into a result."""
