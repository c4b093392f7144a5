# One rank may be writing a file that the others go on to read.

# --- left alone
for step in range(9):
    optimizer.step()  # <- update
    torch.save(model, path)
    dist.barrier()  # <- suspect
