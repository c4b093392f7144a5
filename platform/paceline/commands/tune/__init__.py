"""`paceline tune`: find the settings that keep a training fast to the end."""
