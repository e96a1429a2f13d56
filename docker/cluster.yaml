# Runs a Ray cluster on your own machines. Fill in the addresses, the user, the image and the shared folder.
#   ray up docker/cluster.yaml
#   ray submit docker/cluster.yaml pipeline/run.py -- /data/videos --out /data/faces
cluster_name: faceshard

provider:
  type: local
  head_ip: head.example.com
  worker_ips: [node1.example.com, node2.example.com]

auth:
  ssh_user: ubuntu
  ssh_private_key: ~/.ssh/id_ed25519

# Leave out `docker` and `initialization_commands` if faceshard is installed on the machines themselves.
docker:
  image: registry.example.com/faceshard:cuda
  container_name: faceshard
  run_options:
    - --user $(id -u):$(id -g)  # only the SSH user can read the token that Ray mounts
    - --volume ~/.faceshard-passwd:/etc/passwd:ro
    - --volume /data:/data  # the same shared file system on every machine
    # - --env FACESHARD_RECIPE=/data/nightly.yaml  # the default recipe, with which run.py needs no arguments

# The head starts the workers with ssh, which refuses to run as a user that has no name in the container.
initialization_commands:
  - echo "faceshard:x:$(id -u):$(id -g)::/home/faceshard:/bin/bash" > ~/.faceshard-passwd

# Ray's defaults begin with `ray stop`, which would end every Ray process on the machine.
# Ray's default autoscaler, v2, does not find the head of a `local` cluster, and so never starts a worker.
head_start_ray_commands:
  - >-
    pgrep -x raylet || RAY_USAGE_STATS_REPORT_URL=off RAY_enable_autoscaler_v2=0
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
    --object-store-memory=200000000 --dashboard-host=127.0.0.1 --disable-usage-stats

worker_start_ray_commands:
  - pgrep -x raylet || ray start --address=$RAY_HEAD_IP:6379 --object-store-memory=200000000
