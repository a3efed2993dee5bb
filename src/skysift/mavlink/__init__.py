"""The wire: link, commands, parameters and mission transfer."""
