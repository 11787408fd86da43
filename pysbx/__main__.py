"""`python -m pysbx`."""

import sys

# -m puts the current folder first, where a command may have left an `argparse.py` of its own.
if not sys.flags.safe_path:
    del sys.path[0]

from pysbx.cli.main import main

main()
