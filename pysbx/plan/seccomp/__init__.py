"""Which system calls are refused, and the filter that refuses them."""
