"""From samples to one answer: confidences, vote methods and curves. All of it is pure."""
