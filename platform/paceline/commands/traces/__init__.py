"""`paceline report TRACE`: analyse the traces that torch.profiler exports."""
