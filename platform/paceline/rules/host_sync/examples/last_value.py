# Only the last value is ever used.

# --- before
for batch in loader:
    loss = train(batch)
    last = loss.item()  # <- suspect

# --- after: read it back once, after the loop
for batch in loader:
    loss = train(batch)
last = loss.item()
