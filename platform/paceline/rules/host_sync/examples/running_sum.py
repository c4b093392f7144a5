# The sum stays on the GPU, in 64 bits as in Python, and is read after the loop.

# --- before
for batch in loader:
    loss = train(batch)
    total += loss.item()  # <- suspect

# --- after: read it back once, after the loop
for batch in loader:
    loss = train(batch)
    total += loss.detach().double()
total = float(total)
