# float16 needs a loss scaler too, whose calls are the user's to place.

# --- given
# setting = "float16"

# --- left alone
for x in loader:
    loss = net(x)
    loss.backward()
    optimizer.step()  # <- update
