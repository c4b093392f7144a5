# A bare wait for the GPU is removed.

# --- before
for batch in loader:
    loss = train(batch)
    torch.cuda.synchronize()  # <- suspect

# --- after: remove synchronize()
for batch in loader:
    loss = train(batch)
