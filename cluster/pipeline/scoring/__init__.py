"""Working out the scores that a run lacks: here, on Ray, or by a judge's own run."""
