import os

# These change the kernel's settings, so they exist only in a guest.
collect_ignore = [] if "PYSBX_GUEST" in os.environ else ["test_apparmor.py"]
