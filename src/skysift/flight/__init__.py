"""The control loop, vehicles, cameras and safety."""
