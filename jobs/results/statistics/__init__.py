"""What is counted while a run's questions are graded, and its intervals."""
