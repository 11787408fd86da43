"""The script that the `pysbx` executable starts Python with. The build installs it beside that.

Python runs it with -I and -S, so that nothing comes from the current folder, PYTHONPATH or a .pth
file. It adds the folders of packages that belong to its own installation, and no others.
"""

import os
import site
import sys

CHECKOUT = ""  # the build of an editable install puts its path here


def _package_folders(prefix: str) -> list[str]:
    prefixes = [prefix, sys.base_prefix]
    try:
        with open(f"{prefix}/pyvenv.cfg", "rb") as file:
            settings = file.read().lower().replace(b" ", b"").splitlines()
    except FileNotFoundError:
        pass
    else:
        sys.prefix = sys.exec_prefix = prefix  # before Python 3.14, -S leaves this undone
        if b"include-system-site-packages=true" not in settings:
            prefixes.pop()
    # Debian's Python leaves out this one, which `pip install --user` uses.
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    folders = [f"{prefix}/lib/python{version}/site-packages", *site.getsitepackages(prefixes)]
    return [*filter(os.path.isdir, dict.fromkeys([*folders, CHECKOUT]))]


if __name__ == "__main__":
    sys.path += _package_folders(os.path.dirname(os.path.dirname(sys.argv.pop(0))))

    from pysbx import _startup

    _startup.main() if sys.argv[0] == "pysbx" else _startup.launcher_main()
