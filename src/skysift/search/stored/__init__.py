"""What a search keeps, and the file that keeps it."""
