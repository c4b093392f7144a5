"""`paceline compare`: is A really faster than B, and if not, why not?"""
