# A loop that only takes the elements' values reads the tensors whole.

# --- before
for guess, label in zip(guesses, labels):
    confusion[guess.item()][label.item()] += 1  # <- suspect

# --- after: read the whole tensors back at once
for guess, label in zip(guesses.tolist(), labels.tolist()):
    confusion[guess][label] += 1
