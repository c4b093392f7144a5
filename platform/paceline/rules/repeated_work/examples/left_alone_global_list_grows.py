# Another function adds to the list.

# --- given
# hypothesis.speculative = true

# --- left alone
KNOWN = load_words()


def is_known(word):
    return word in KNOWN  # <- suspect


def learn(word):
    KNOWN.append(word)
