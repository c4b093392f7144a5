# Dynamic shapes are tried first, and then no compiling.

# --- given
# interventions = [{eager = true}]

# --- before
model = torch.compile(model)

# --- after: pass dynamic=True to torch.compile
model = torch.compile(model, dynamic=True)

# --- after: pass disable=True to torch.compile
model = torch.compile(model, disable=True)
