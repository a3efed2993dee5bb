"""From a request to a flight that is flown and reported."""
