# pip wheel --no-deps --wheel-dir dist . && ray up -y sweeps/cluster-local.yaml
# ray submit --tmux sweeps/cluster-local.yaml sweeps/submit.py -- sweeps/quickstart.yaml --out /shared/run
#
# Your own machines, reached by ssh. They need rsync, tmux, one version of Python from 3.11 on, and
# a folder that all of them mount. Run it from the repository's root, after filling in the values in
# capitals. Ray copies the key to the head, which needs it to start the workers.
cluster_name: adaptsweep
provider:
  type: local
  head_ip: HEAD_ADDRESS
  worker_ips: [WORKER_ADDRESS]
auth: {ssh_user: USER, ssh_private_key: KEY_FILE}

file_mounts: {~/dist: dist, ~/sweeps: sweeps}
setup_commands:
  - python3 -m venv ~/venv
  - grep -q venv/bin ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH' >> ~/.bashrc
  - ~/venv/bin/pip install -c ~/sweeps/constraints.txt ~/dist/adaptsweep-*.whl 'ray[default]'
  - ~/venv/bin/pip install --force-reinstall --no-deps ~/dist/adaptsweep-*.whl

# Ray's defaults begin with `ray stop`, which would kill any other Ray on these machines. These
# leave a node alone if it is already running, so `ray up` can be repeated. Version 2 of Ray's
# autoscaler counts the head as a worker here, and so would start one too few.
head_start_ray_commands:
  - ray health-check --address=localhost:6379 2>/dev/null ||
    RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - setsid --fork flock -n /tmp/adaptsweep-ray.lock ray start --block --address=$RAY_HEAD_IP:6379
    >> ~/ray-start.log 2>&1 && sleep 10
