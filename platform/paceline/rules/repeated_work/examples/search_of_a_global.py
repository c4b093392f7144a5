# The set of a global list is built at the first call.

# --- given
# hypothesis.speculative = true

# --- before
KNOWN = load_words()


def is_known(word):
    return word in KNOWN  # <- suspect

# --- after: look it up by its hash
import functools

KNOWN = load_words()


@functools.cache
def known_set():
    return set(KNOWN)


def is_known(word):
    return word in known_set()
