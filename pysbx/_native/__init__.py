"""The compiled parts: two extension modules, and the executables that lie beside them."""

import os

FOLDER = os.path.dirname(os.path.realpath(__file__))
PACKAGE = os.path.dirname(FOLDER)
STAGE_TWO = f"{FOLDER}/stage-two"
GIT_FRONT = f"{FOLDER}/git-front"
BWRAP = f"{FOLDER}/bwrap"
BWRAP_DIGEST = f"{FOLDER}/bwrap.sha256"

# These run inside the sandbox, for the clients that cannot find the proxy by themselves.
