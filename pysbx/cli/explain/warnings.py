"""What `explain` warns of."""

import os
import sys

from pysbx import _native
from pysbx.plan.build import Plan
from pysbx.plan.files.own_files import OWN_PYTHON
from pysbx.plan.files.policy import may_change
from pysbx.report.cautions import home_warning


def warnings_for(plan: Plan) -> list[str]:
    """What runs outside the walls at the next launch, and could be changed from inside them."""
    if plan.files.unrestricted:
        return []
    places = {
        "the Python interpreter": os.path.realpath(sys.executable),
        "Python's library": os.path.realpath(os.path.dirname(os.__file__)),
        "the Python environment": os.path.realpath(sys.prefix),
        "the folder that pysbx is installed in": os.path.dirname(_native.PACKAGE),
    }
    return home_warning(plan) + [
        f"{what} ({path}) is writable inside, so a command could change what the next launch "
        "runs outside. Install pysbx elsewhere, or add --read for that path."
        for what, path in places.items()
        if plan.files.worst_case.access(path) == "write" and may_change(path)
        if plan.files.host.deciding(path)[1].origin != OWN_PYTHON
    ]
