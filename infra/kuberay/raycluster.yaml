# A standing cluster for `manyvote submit` and schedules. It holds no GPU while idle.
#
#   kubectl create secret generic manyvote-ray --from-literal=auth_token="$(openssl rand -hex 32)"
#   kubectl create secret generic manyvote --from-literal=HF_TOKEN="$HF_TOKEN"
#   kubectl apply -f volume.yaml -f raycluster.yaml
#   kubectl port-forward service/manyvote-head-svc 8265
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: manyvote
spec:
  rayVersion: 2.61.0
  authOptions:
    mode: token
    secretName: manyvote-ray
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 120
  headGroupSpec:
    rayStartParams:
      dashboard-host: 0.0.0.0
    template:
      spec:
        restartPolicy: Never
        containers:
          - name: ray
            image: &image manyvote:0.1.0
            envFrom: &secrets
              - secretRef: {name: manyvote, optional: true}
            # The driver and the aggregation run here, after the GPUs are given back.
            resources:
              requests: {cpu: 4, memory: 16Gi}
              limits: {cpu: 4, memory: 16Gi}
            volumeMounts: &mounts
              - {name: runs, mountPath: /mnt/manyvote}
              - {name: shared-memory, mountPath: /dev/shm}
        volumes:
          - &runs
            name: runs
            persistentVolumeClaim: {claimName: manyvote}
          - name: shared-memory
            emptyDir: {medium: Memory, sizeLimit: 8Gi}
  # The autoscaler picks the group that fits a job's workers.tensor_parallel_size.
  workerGroupSpecs:
    - groupName: gpu-1
      replicas: 0
      minReplicas: 0
      maxReplicas: 16
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          tolerations: &gpu-nodes
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray
              image: *image
              envFrom: *secrets
              resources:
                requests: {cpu: 6, memory: 48Gi, nvidia.com/gpu: 1}
                limits: {cpu: 6, memory: 48Gi, nvidia.com/gpu: 1}
              volumeMounts: *mounts
          volumes:
            - *runs
            - name: shared-memory
              emptyDir: {medium: Memory, sizeLimit: 16Gi}
    - groupName: gpu-8
      replicas: 0
      minReplicas: 0
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          tolerations: *gpu-nodes
          containers:
            - name: ray
              image: *image
              envFrom: *secrets
              resources:
                requests: {cpu: 48, memory: 384Gi, nvidia.com/gpu: 8}
                limits: {cpu: 48, memory: 384Gi, nvidia.com/gpu: 8}
              volumeMounts: *mounts
          volumes:
            - *runs
            - name: shared-memory
              emptyDir: {medium: Memory, sizeLimit: 128Gi}
