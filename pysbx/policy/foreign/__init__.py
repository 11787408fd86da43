"""The settings files of other sandboxes, read as profiles."""
