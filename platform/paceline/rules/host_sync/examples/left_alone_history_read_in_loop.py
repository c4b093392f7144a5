# The loop needs the list.

# --- left alone
for batch in loader:
    loss = train(batch)
    losses.append(loss.item())  # <- suspect
    print(losses[-1])
