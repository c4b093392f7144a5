# The ranks' clocks could disagree on when to exchange.

# --- given
# evidence.job.replicated.site = "@wrapped"

# --- left alone
model = DistributedDataParallel(net)  # <- wrapped
for index, x in enumerate(loader):
    loss = model(x).sum()
    loss.backward()  # <- suspect
    if time.time() > due:
        optimizer.step()  # <- update
