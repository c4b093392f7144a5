"""`paceline status`: list the studies that are running, and the latest that have ended."""
