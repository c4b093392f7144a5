# The script's own assignment is changed.

# --- given
# setting = false

# --- before
cudnn.benchmark = True

# --- after: turn cudnn.benchmark off
cudnn.benchmark = False
