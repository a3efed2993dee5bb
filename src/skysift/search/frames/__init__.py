"""From a user's files to stored frames, grouped into flights."""
