# Machines that you reach over ssh. Fill in the addresses and the user, then:
#   ray up clusters/ssh.yaml
#   ray submit clusters/ssh.yaml experiments/retrain_decay.py
# Studies are kept on the head, in ~/.paceline. `ray down` stops every Ray on these hosts.
cluster_name: paceline-ssh
provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]
auth:
  ssh_user: USER
  ssh_private_key: ~/.ssh/id_ed25519

# The `python` of a login shell must be the same version everywhere. Workers need only Ray and torch.
# The head also needs Paceline: build its wheel into dist/ with `pip wheel --no-deps -w dist .`
file_mounts: {~/paceline-dist: dist}
setup_commands: ['pip install "ray[default]==2.61.0" torch']
head_setup_commands: [pip install ~/paceline-dist/paceline-*.whl]

# `ray up` brings its token to every host, and the cluster demands it. Runs are timed, so workers
# must not run at Ray's usual low priority. On a list of hosts, Ray's second autoscaler starts one worker
# too few, so this uses the first.
head_start_ray_commands:
  - ray stop
  - RAY_enable_autoscaler_v2=0 RAY_worker_niceness=0 ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_worker_niceness=0 ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
