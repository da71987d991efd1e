"""What a job will cost, and how many samples it needs, projected from a small run: the pilot."""
