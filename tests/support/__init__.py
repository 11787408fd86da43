"""What the tests share: an installed copy of pysbx, and a person to run it as."""
