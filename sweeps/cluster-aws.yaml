# pip wheel --no-deps --wheel-dir dist . && ray up -y sweeps/cluster-aws.yaml
# ray submit --tmux sweeps/cluster-aws.yaml sweeps/submit.py -- sweeps/quickstart.yaml \
#     --out s3://BUCKET/run --set resources.autoscale=true --set resources.gpu=0.25
#
# A head that only drives, and up to eight spot GPU workers. Run it from the repository's root,
# after filling in the three values in capitals. `ray up` needs boto3 on your own machine.
#
# Both instance profiles need s3:ListBucket, GetObject, PutObject, DeleteObject and
# AbortMultipartUpload on the bucket. A head with a profile does not get Ray's own role, so to start
# workers its profile also needs ec2:RunInstances, TerminateInstances, CreateTags and Describe*, and
# iam:PassRole for the workers' role. Spot machines need the account's AWSServiceRoleForEC2Spot.
cluster_name: adaptsweep
max_workers: 8
idle_timeout_minutes: 5
provider: {type: aws, region: us-west-2, cache_stopped_nodes: false}
auth: {ssh_user: ubuntu}

head_node_type: driver
available_node_types:
  driver:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Arn: PROFILE_FOR_THE_BUCKET_AND_EC2}
      <<: &machine
        ImageId: AMI_WITH_NVIDIA_DRIVER  # Ubuntu 24.04, with driver 580 or later for torch's CUDA 13.
        BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 300}}]
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6e.2xlarge
      IamInstanceProfile: {Arn: PROFILE_FOR_THE_BUCKET}
      InstanceMarketOptions: {MarketType: spot}
      <<: *machine

file_mounts: {~/dist: dist, ~/sweeps: sweeps}
setup_commands:
  - sudo apt-get update && sudo apt-get install -y python3-venv tmux
  - python3 -m venv ~/venv
  - grep -q venv/bin ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH' >> ~/.bashrc
  - ~/venv/bin/pip install -c ~/sweeps/constraints.txt ~/dist/adaptsweep-*.whl 'ray[default]' boto3
  - ~/venv/bin/pip install --force-reinstall --no-deps ~/dist/adaptsweep-*.whl
head_setup_commands: []
worker_setup_commands: []
