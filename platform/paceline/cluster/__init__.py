"""Ray: start or join a cluster, place runs on it, and stand behind cluster.yaml."""
