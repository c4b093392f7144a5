"""Something else has the cores: the host, a quota, another process, or a thread of the script's own."""
