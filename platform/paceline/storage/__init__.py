"""Studies, recordings and timelines on disk."""
