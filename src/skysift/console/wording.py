"""The library's messages name the options of the command line. Here they name the console's fields."""

import re

FIELDS = {
    "--aircraft": "Aircraft",
    "--area": "Area",
    "--batteries": "Batteries",
    "--camera": "Camera",
    "--ceiling": "Ceiling",
    "--connect": "Connection",
    "--delay": "Video delay",
    "--dem": "Terrain file",
    "--drones": "Drones",
    "--flat": "The ground is level",
    "--fov": "Field of view",
    "--heading": "Heading",
    "--height": "Height",
    "--last-known": "Last known point",
    "--launch": "Launch point",
    "--minutes": "Minutes a battery",
    "--mount": "Camera mount",
    "--no-fly": "No-fly zones",
    "--obstacle-height": "Tallest obstacle",
    "--pitch": "Camera pitch",
    "--radius": "Farthest from launch",
    "--rings": "Distances",
    "--target": "Looking for",
    "--wind": "Wind",
    "--wind-from": "Wind from",
}


def without_options(message: str) -> str:
    return re.sub(
        r"(?<![\w/\\-])(--[a-z-]+)( FILE| URL)?",
        lambda found: f"“{FIELDS[found[1]]}”" if found[1] in FIELDS else found[0],
        message,
    )
