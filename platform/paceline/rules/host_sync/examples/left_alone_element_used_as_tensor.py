# The element is also used as a tensor.

# --- left alone
for hit in hits:
    kept.append(hit.item() + hit.sum())  # <- suspect
