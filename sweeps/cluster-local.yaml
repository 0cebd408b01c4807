# pip wheel --no-deps --wheel-dir dist . && ray up sweeps/cluster-local.yaml
# ray submit sweeps/cluster-local.yaml sweeps/submit.py -- sweeps/paper.yaml --out /shared/paper
#
# Your own machines, reached by ssh, with Python 3.11 or later and a folder that all of them mount.
# Run it from the repository's root, after filling in the values in capitals.
cluster_name: adaptsweep
provider:
  type: local
  head_ip: HEAD_ADDRESS
  worker_ips: [WORKER_ADDRESS]
auth: {ssh_user: USER}

file_mounts: {~/dist: dist, ~/sweeps: sweeps}
setup_commands:
  - python3 -m venv ~/venv
  - grep -q venv/bin ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH' >> ~/.bashrc
  - ~/venv/bin/pip install ~/dist/adaptsweep-*.whl 'ray[default]'
  - ~/venv/bin/pip install --force-reinstall --no-deps ~/dist/adaptsweep-*.whl

# Ray's defaults begin with `ray stop`, which would kill any other Ray on these machines.
head_start_ray_commands:
  - ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray start --address=$RAY_HEAD_IP:6379
