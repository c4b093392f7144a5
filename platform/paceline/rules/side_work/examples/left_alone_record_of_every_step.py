# A list that misses most of its entries is wrong, not merely rarer.

# --- left alone
for step in range(9):
    optimizer.step()  # <- update
    log.append(dump(model))  # <- suspect
