# The tokenizer pads to the batch's longest sequence.

# --- given
# setting = true

# --- before
batch = tokenizer(texts, padding='max_length', truncation=True)

# --- after: pass padding='longest'
batch = tokenizer(texts, padding='longest', truncation=True)
