"""The native build steps behind setup.py. Paths are relative to the top of the source tree."""
