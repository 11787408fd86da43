"""`pysbx draft`, `pysbx undo` and `pysbx clean`."""
