"""Things made on the host, so that a missing protected path has something to be mounted on."""
