"""From a request to a checked plan and its files."""
