"""The rules that keep a command from planting code for the host's git."""
