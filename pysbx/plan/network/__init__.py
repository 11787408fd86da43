"""What the network rules mean on this host: listeners, the proxy and its clients."""
