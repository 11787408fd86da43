"""Where the host's git takes code from. It is worked out from git's files, never by running git."""
