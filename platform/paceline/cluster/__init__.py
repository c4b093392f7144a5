"""Where runs happen: start or join a Ray cluster, and place blocks of runs on its nodes.

On the driver, `ray_executor.RayExecutor` schedules the blocks. On a worker, `tasks` runs them,
each run through `runner`. `provider` stands behind cluster.yaml.
"""
