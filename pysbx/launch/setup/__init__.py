"""Carrying a LaunchSpec out: placeholders, bwrap, and the set-up of stage two."""
