"""`paceline diagnose`: name the cause and the line, and prove it."""
