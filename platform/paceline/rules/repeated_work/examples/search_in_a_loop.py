# A list that never changes is searched through a set.

# --- given
# hypothesis.speculative = true

# --- before
known = load_words()
for word in text:
    if word in known:  # <- suspect
        hits += 1

# --- after: look it up by its hash
known = load_words()
known_set = set(known)
for word in text:
    if word in known_set:
        hits += 1
