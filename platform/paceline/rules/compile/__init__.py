"""Put each module that the script calls through torch.compile."""
