"""What the caller asked for, read from options, TOML files or Codex's JSON. Private."""
