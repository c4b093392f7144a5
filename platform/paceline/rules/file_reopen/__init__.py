"""One file that is opened anew for every sample."""
