# What is added to a running sum is detached.

# --- given
# setting = true
# events = [{kind = "graph_growth", nodes = 900, name = "total", site = "@suspect"}]

# --- before
for batch in loader:
    optimizer.step()  # <- update
    total += loss * len(batch)  # <- suspect

# --- after: detach total
for batch in loader:
    optimizer.step()
    total += (loss * len(batch)).detach()
