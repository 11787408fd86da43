"""The host side of the sandbox's network: bridges, published ports and the built-in proxy."""
