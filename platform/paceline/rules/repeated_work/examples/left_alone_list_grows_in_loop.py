# The loop adds to the list.

# --- given
# hypothesis.speculative = true

# --- left alone
known = load_words()
for word in text:
    if word in known:  # <- suspect
        known.append(word)
