"""`paceline attach`: profile a training that is already running."""
