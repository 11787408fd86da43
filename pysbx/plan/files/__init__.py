"""What the file rules mean on this host, and the mounts that enforce them."""
