"""The store: drafts and private layers, which are the upper layers of overlay mounts."""
