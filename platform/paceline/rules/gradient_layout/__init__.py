"""A dense gradient that is nearly all zeros, or a sparse one that costs more than a dense one would."""
