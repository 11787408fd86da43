"""Put a launch, and what its walls stopped, into words. Private."""
