# After the loop the statement would read another value.

# --- left alone
for batch in loader:
    loss = train(batch)
    last = loss.item()  # <- suspect
    loss = loss * 2
