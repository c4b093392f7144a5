# What is appended to a list is detached.

# --- given
# setting = true
# events = [{kind = "graph_growth", nodes = 900, name = "total", site = "@suspect"}]

# --- before
for batch in loader:
    optimizer.step()  # <- update
    total.append(loss)  # <- suspect

# --- after: detach total
for batch in loader:
    optimizer.step()
    total.append(loss.detach())
