"""A number type that this hardware computes slowly: half precision on most CPUs, or float64."""
