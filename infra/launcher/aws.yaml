# An on-demand head and spot GPU workers on AWS. Set docker.image and the region, then:
#
#   aws cloudformation deploy --stack-name manyvote --capabilities CAPABILITY_NAMED_IAM \
#       --template-file infra/launcher/aws-roles.yaml --parameter-overrides Bucket=BUCKET  # once
#   ray up infra/launcher/aws.yaml
#   ray dashboard infra/launcher/aws.yaml      # tunnels the Jobs server to localhost:8265
#   manyvote submit job.yaml workers.gpus=1 workers.max_count=8 --no-credentials \
#       --address http://localhost:8265 --out s3://BUCKET/runs/first --wait
#   ray down infra/launcher/aws.yaml
#
# The nodes share no disk, so runs go to S3. A reclaimed worker costs at most its work in flight.
# --no-credentials lets the nodes' roles reach the bucket; add --env HF_TOKEN for a gated model.
cluster_name: manyvote
auth_mode: token
max_workers: 8
idle_timeout_minutes: 2

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: manyvote:0.1.0  # infra/Dockerfile, pushed to a registry that the nodes can read
  container_name: manyvote
  pull_before_run: true
  run_options: ["--ulimit nofile=65536:65536", "--shm-size=16g"]

# For an image in ECR:
# initialization_commands:
#   - aws ecr get-login-password --region REGION | docker login --username AWS --password-stdin REGISTRY

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Name: manyvote-head}
      # AWS's current Deep Learning Base GPU image, with Docker and an NVIDIA driver: the container
      # needs 580 or later. Ray's default is Ubuntu 18.04. EC2 looks the name up at each launch,
      # so whoever runs `ray up` needs ssm:GetParameters. To pin an image, write here the id from
      #   aws ssm get-parameter --region REGION --query Parameter.Value --name /aws/service/...
      ImageId: &ami resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3}
  spot-gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6e.2xlarge
      IamInstanceProfile: {Name: manyvote-worker}  # workers write samples, and Ray gives them no role
      ImageId: *ami
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk

setup_commands: []
head_setup_commands:
  - python3 -m pip install boto3  # for the autoscaler

# The Jobs server stays on the head's loopback.
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --disable-usage-stats --autoscaling-config="$HOME/ray_bootstrap_config.yaml"
worker_start_ray_commands:
  - ray stop
  - ray start --address="$RAY_HEAD_IP:6379" --disable-usage-stats
  # Ray does not read EC2's two-minute spot notice. This does, and has Ray drain the node, so that
  # its workers save what they hold. Without a notice the second request is a 404.
  - |
    cat > /tmp/spot-watcher.sh <<'END'
    metadata=http://169.254.169.254/latest
    ask() { wget --quiet --no-proxy --timeout=2 --tries=1 --output-document=- "$@"; }
    until
      token=$(ask --method=PUT --header="X-aws-ec2-metadata-token-ttl-seconds: 60" "$metadata/api/token") &&
      ask --header="X-aws-ec2-metadata-token: $token" "$metadata/meta-data/spot/instance-action" &&
      ray drain-node --address="$RAY_ADDRESS" --reason=DRAIN_NODE_REASON_PREEMPTION \
        --reason-message="spot notice" --deadline-remaining-seconds=100
    do sleep 5; done
    END
    RAY_ADDRESS="$RAY_HEAD_IP:6379" setsid --fork nohup sh /tmp/spot-watcher.sh > /tmp/spot-watcher.log 2>&1
