"""The Python interface, over the launch path that the command line uses too."""
