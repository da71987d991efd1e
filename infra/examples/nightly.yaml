job: checkpoints.yaml
cron: "0 4 * * *"
timezone: Europe/Berlin
root: /mnt/manyvote/nightly
address: http://manyvote-head-svc:8265
skip_unchanged: true
gate:
  metrics: [accuracy, sample_accuracy, truncated_rate]
  webhook: $WEBHOOK_URL
