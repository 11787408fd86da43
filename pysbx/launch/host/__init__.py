"""What this host can do: its bwraps, its mounts, and why a sandbox cannot start on it."""
