"""Worlds, a rendering camera and simulated vehicles."""
