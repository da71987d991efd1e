"""Finding the program in a reply."""
