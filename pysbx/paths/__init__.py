"""Paths as people type them, and as the kernel follows them. Private."""
