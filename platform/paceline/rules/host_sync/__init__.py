"""Reading a value back from the GPU makes the host wait, and then leaves the GPU with nothing queued."""
