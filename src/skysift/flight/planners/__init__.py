"""The planners that steer a flight. They see the chart and the drones, and nothing else."""
