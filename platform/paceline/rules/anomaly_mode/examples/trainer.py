# A trainer's argument is changed.

# --- given
# setting = true

# --- before
trainer = Trainer(detect_anomaly=True)

# --- after: pass detect_anomaly=False
trainer = Trainer(detect_anomaly=False)
