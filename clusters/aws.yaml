# CPU and GPU nodes on AWS. UNTRIED: it is valid against Ray's schema, and has never been launched.
# It costs money until `ray down`. It needs boto3, your credentials, and Paceline's wheel in dist/
# (`pip wheel --no-deps -w dist .`).
#   ray up clusters/aws.yaml
#   ray submit clusters/aws.yaml experiments/gpu_compare.py
cluster_name: paceline-aws
provider:
  type: aws
  region: us-west-2
auth:
  ssh_user: ubuntu
max_workers: 3

# A study waits for the `min_workers` of a new cluster. With a higher `max_workers`, it has more started
# when a trial needs them, as for --nodes.
# Give each an ImageId with Python 3.11, and with NVIDIA's driver for the GPU types.
head_node_type: head
available_node_types:
  head:
    # No CPUs to offer: the driver and MLflow have it to themselves.
    resources: {CPU: 0}
    node_config: {InstanceType: m6i.large}
  cpu:
    min_workers: 1
    max_workers: 1
    resources: {}
    node_config: {InstanceType: c6i.2xlarge}
  small_gpu:
    min_workers: 1
    max_workers: 1
    resources: {}
    node_config: {InstanceType: g4dn.2xlarge}
  large_gpu:
    min_workers: 1
    max_workers: 1
    resources: {}
    node_config: {InstanceType: g5.2xlarge}

file_mounts: {~/paceline-dist: dist}
setup_commands: ['pip install "ray[default]==2.61.0" torch']
head_setup_commands: [pip install boto3 ~/paceline-dist/paceline-*.whl]
head_start_ray_commands:
  - ray stop
  - RAY_worker_niceness=0 ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_worker_niceness=0 ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
