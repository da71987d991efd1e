"""Sending a finished run to the trackers that `log_to` names."""
