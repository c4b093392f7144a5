"""Send the script's own requests, and its model, to the chosen device."""
