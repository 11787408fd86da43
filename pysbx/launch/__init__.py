"""Carrying out a plan: bwrap, placeholders, and the conversation with stage two. Private."""
