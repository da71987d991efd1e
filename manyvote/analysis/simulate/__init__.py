"""What each stopping rule would have saved on samples that are already drawn."""
