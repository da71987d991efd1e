job: gsm8k
sampling: {n: 16}
workers: {gpus: 1, max_count: 8}
sweep:
  model: /mnt/manyvote/checkpoints/step-*
  prompt.style: [cot, direct]
