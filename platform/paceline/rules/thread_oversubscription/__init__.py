"""More compute threads than cores that are really free: they spin while waiting for each other."""
