# The loop calls a function that needs the sum.

# --- left alone
for batch in loader:
    loss = train(batch)
    total += loss.item()  # <- suspect
    show()
def show():
    print(total)
