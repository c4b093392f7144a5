"""`paceline run`: the user's real training, recorded."""
