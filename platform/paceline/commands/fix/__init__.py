"""`paceline fix`: hand over a patch that is already proven."""
