"""Stand in for a command as a process: its terminal, signals and stderr. Private."""
