"""From a flight's stored frames to what they say of each cell. None of it depends on the prior."""
