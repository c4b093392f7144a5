# "This machine", for: ray submit cluster.yaml experiments/retrain_decay.py
# It needs no ssh and no `ray up`. Each study starts its own Ray on loopback and stops it again.
cluster_name: paceline
provider:
  type: external
  module: paceline.cluster.provider.ThisMachine
# Only keeps `ray up` from writing a token to the home folder. The study's own Ray does use a token.
auth_mode: disabled

# Ray's launcher requires these keys.
max_workers: 0
head_node_type: this_machine
available_node_types:
  this_machine:
    node_config: {}
    resources: {}
    max_workers: 0
file_mounts: {}
cluster_synced_files: []
initialization_commands: []
setup_commands: []
head_setup_commands: []
worker_setup_commands: []
head_start_ray_commands: []
worker_start_ray_commands: []
