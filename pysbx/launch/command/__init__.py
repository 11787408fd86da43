"""Running commands in a sandbox that has been set up, and following each to its end."""
