"""`paceline gpu-check`: hold what Paceline says of a GPU against trainings whose truth is known."""
