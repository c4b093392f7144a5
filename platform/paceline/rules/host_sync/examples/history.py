# The values are read when the list is complete.

# --- before
for batch in loader:
    loss = train(batch)
    losses.append(loss.item())  # <- suspect

# --- after: read it back once, after the loop
for batch in loader:
    loss = train(batch)
    losses.append(loss.detach().clone())
losses[:] = [value.item() if hasattr(value, "item") else value for value in losses]
