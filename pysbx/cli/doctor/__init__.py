"""`pysbx doctor`: examine this host, and try each wall."""
