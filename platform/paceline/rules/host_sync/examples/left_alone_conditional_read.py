# The value is not that of the last iteration.

# --- left alone
for batch in loader:
    loss = train(batch)
    if step == 2: last = loss.item()  # <- suspect
