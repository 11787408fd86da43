"""`pysbx draft` and `pysbx clean`."""
