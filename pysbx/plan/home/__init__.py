"""What the agent profile shows besides the system and the workspace."""
