# A call that waits for a server is made less often, and in the last step.

# --- before
for step in range(1000):
    optimizer.step()  # <- update
    logger.log({"loss": loss})  # <- suspect

# --- after: do this once in 50 times
for step in range(1000):
    optimizer.step()
    if step % 50 == 0 or step == 999:
        logger.log({"loss": loss})
