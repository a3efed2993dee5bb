"""Projection, grid, camera, terrain, areas and coordinate formats. docs/files.md defines every frame."""
