"""Drawing samples: the dispatcher, one sampler for each run, and the queue."""
