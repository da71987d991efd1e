# Written by: manyvote manifest infra/examples/nightly.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: manyvote-nightly
data:
  job.json: |
    {
      "name": "checkpoints",
      "sweep": {
        "cases": [
          {
            "name": "checkpoints_style-cot",
            "model": "/mnt/manyvote/checkpoints/step-*",
            "data": {
              "source": "openai/gsm8k",
              "config": "main",
              "split": "test"
            },
            "prompt": {
              "style": "cot"
            },
            "sampling": {
              "n": 16
            },
            "answers": {
              "kind": "number"
            },
            "workers": {
              "max_count": 8,
              "gpus": 1.0
            },
            "benchmark": "gsm8k",
            "_series": {
              "name": "checkpoints{checkpoint}_style-cot",
              "labels": {
                "benchmark": "gsm8k",
                "axes": {
                  "model": "/mnt/manyvote/checkpoints/step-*",
                  "prompt.style": "cot"
                },
                "row_keys": [
                  "prompt.style"
                ]
              }
            }
          },
          {
            "name": "checkpoints_style-direct",
            "model": "/mnt/manyvote/checkpoints/step-*",
            "data": {
              "source": "openai/gsm8k",
              "config": "main",
              "split": "test"
            },
            "prompt": {
              "style": "direct"
            },
            "sampling": {
              "n": 16
            },
            "answers": {
              "kind": "number"
            },
            "workers": {
              "max_count": 8,
              "gpus": 1.0
            },
            "benchmark": "gsm8k",
            "_series": {
              "name": "checkpoints{checkpoint}_style-direct",
              "labels": {
                "benchmark": "gsm8k",
                "axes": {
                  "model": "/mnt/manyvote/checkpoints/step-*",
                  "prompt.style": "direct"
                },
                "row_keys": [
                  "prompt.style"
                ]
              }
            }
          }
        ]
      }
    }
  schedule.json: |
    {
      "job": "job.json",
      "cron": "0 4 * * *",
      "timezone": "Europe/Berlin",
      "root": "/mnt/manyvote/nightly",
      "address": "http://manyvote-head-svc:8265",
      "skip_unchanged": true,
      "gate": {
        "metrics": [
          "accuracy",
          "sample_accuracy",
          "truncated_rate"
        ],
        "alpha": 0.05,
        "min_drop": 0,
        "webhook": "$WEBHOOK_URL"
      }
    }
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: manyvote-nightly
spec:
  schedule: 0 4 * * *
  timeZone: Europe/Berlin
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3
      podFailurePolicy:
        rules:
        - action: Ignore
          onPodConditions:
          - type: DisruptionTarget
            status: 'True'
        - action: FailJob
          onExitCodes:
            containerName: manyvote
            operator: NotIn
            values:
            - 1
      template:
        spec:
          restartPolicy: Never
          containers:
          - name: manyvote
            image: manyvote:0.1.0
            command:
            - manyvote
            - schedule
            - /etc/manyvote/schedule.json
            - --once
            env:
            - name: PYTHONPATH
              value: /etc/manyvote
            - name: RAY_AUTH_TOKEN
              valueFrom:
                secretKeyRef:
                  name: manyvote-ray
                  key: auth_token
            envFrom:
            - secretRef:
                name: manyvote
                optional: true
            resources:
              requests:
                cpu: 1
                memory: 2Gi
              limits:
                cpu: 1
                memory: 2Gi
            volumeMounts:
            - name: job
              mountPath: /etc/manyvote
              readOnly: true
            - name: shared-memory
              mountPath: /dev/shm
          volumes:
          - name: job
            configMap:
              name: manyvote-nightly
              items:
              - key: job.json
                path: job.json
              - key: schedule.json
                path: schedule.json
          - name: shared-memory
            emptyDir:
              medium: Memory
              sizeLimit: 1Gi
