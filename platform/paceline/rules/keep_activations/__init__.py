"""Turn gradient checkpointing off: keep the activations, which takes memory, and do not compute them again."""
