# Each row is another collection.

# --- given
# hypothesis.speculative = true

# --- left alone
for step in range(9):
    hits = [word in row for row in rows]  # <- suspect
