"""What `pysbx undo` takes back. Each operation leaves a draft that reverses it. Private."""
