"""Update all the weights in one fused kernel."""
