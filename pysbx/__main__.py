"""`python -m pysbx`."""

import sys

# -m puts the current folder first, where a command may have left a `signal.py` of its own.
if not sys.flags.safe_path:
    del sys.path[0]

from pysbx._startup import main

main()
