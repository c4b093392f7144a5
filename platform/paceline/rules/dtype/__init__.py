"""The number type: autocast around the model, with loss scaling for float16."""
