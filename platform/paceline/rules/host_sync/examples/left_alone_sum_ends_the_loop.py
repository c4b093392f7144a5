# The loop needs the sum.

# --- left alone
for batch in loader:
    loss = train(batch)
    total += loss.item()  # <- suspect
    if total > 1:
        break
