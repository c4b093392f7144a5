# Other code adds to the list.

# --- given
# hypothesis.speculative = true

# --- left alone
class Words:
    def encode(self, text):
        return [self.known.index(word) for word in text]  # <- suspect
words.known.append("new")
