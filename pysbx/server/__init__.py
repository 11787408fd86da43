"""Warm sandboxes with a name, which other processes of the same user can join."""
