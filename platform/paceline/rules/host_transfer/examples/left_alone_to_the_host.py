# A copy to the host that is not waited for would be read too early.

# --- left alone
for x in rows:
    x = x.to(cpu_device)  # <- suspect
