# Syntax does not say whether the state is a tensor or a tuple, so there are several forms.

# --- given
# setting = true
# events = [{kind = "graph_growth", nodes = 900, name = "state", site = "@suspect"}]

# --- before
for x in loader:
    output, state = rnn(x, state)  # <- suspect
    optimizer.step()  # <- update

# --- after: detach state
for x in loader:
    output, state = rnn(x, state.detach())
    optimizer.step()

# --- after: detach state
for x in loader:
    output, state = rnn(x, state)
    optimizer.step()
    state = state.detach()

# --- after: detach state
for x in loader:
    output, state = rnn(x, state)
    optimizer.step()
    state = tuple(part.detach() for part in state)
