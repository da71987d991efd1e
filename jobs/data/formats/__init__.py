"""A reader for each file format. Each yields rows, and names the line where a file is broken."""
