"""The queue of a cluster: which job holds which GPUs. Ray itself knows no shares or priorities."""
