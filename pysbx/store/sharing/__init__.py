"""Keep a program's login and history alike in the private home and in the real one."""
