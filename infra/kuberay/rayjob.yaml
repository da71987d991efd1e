# Written by: manyvote manifest infra/examples/job.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: manyvote-gsm8k
data:
  job.json: |
    {
      "name": "gsm8k",
      "model": "Qwen/Qwen2.5-32B-Instruct",
      "data": {
        "source": "openai/gsm8k",
        "config": "main",
        "split": "test"
      },
      "sampling": {
        "n": 32
      },
      "workers": {
        "max_count": 4,
        "tensor_parallel_size": 2,
        "gpus": 2.0
      }
    }
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: manyvote-gsm8k
spec:
  entrypoint: python3 -m manyvote.cluster.retry run /etc/manyvote/job.json --out /mnt/manyvote/runs/gsm8k
  backoffLimit: 0
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions:
      mode: token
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
          - name: manyvote
            image: manyvote:0.1.0
            env:
            - name: PYTHONPATH
              value: /etc/manyvote
            envFrom:
            - secretRef:
                name: manyvote
                optional: true
            resources:
              requests:
                cpu: 4
                memory: 16Gi
              limits:
                cpu: 4
                memory: 16Gi
            volumeMounts:
            - name: job
              mountPath: /etc/manyvote
              readOnly: true
            - name: shared-memory
              mountPath: /dev/shm
            - name: runs
              mountPath: /mnt/manyvote
          volumes:
          - name: job
            configMap:
              name: manyvote-gsm8k
              items:
              - key: job.json
                path: job.json
          - name: shared-memory
            emptyDir:
              medium: Memory
              sizeLimit: 5Gi
          - name: runs
            persistentVolumeClaim:
              claimName: manyvote
    workerGroupSpecs:
    - groupName: gpu-2
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          tolerations:
          - key: nvidia.com/gpu
            operator: Exists
            effect: NoSchedule
          containers:
          - name: manyvote
            image: manyvote:0.1.0
            env:
            - name: PYTHONPATH
              value: /etc/manyvote
            envFrom:
            - secretRef:
                name: manyvote
                optional: true
            resources:
              requests:
                cpu: 12
                memory: 96Gi
                nvidia.com/gpu: 2
              limits:
                cpu: 12
                memory: 96Gi
                nvidia.com/gpu: 2
            volumeMounts:
            - name: job
              mountPath: /etc/manyvote
              readOnly: true
            - name: shared-memory
              mountPath: /dev/shm
            - name: runs
              mountPath: /mnt/manyvote
          volumes:
          - name: job
            configMap:
              name: manyvote-gsm8k
              items:
              - key: job.json
                path: job.json
          - name: shared-memory
            emptyDir:
              medium: Memory
              sizeLimit: 32Gi
          - name: runs
            persistentVolumeClaim:
              claimName: manyvote
