"""What a profile means on this host, as plain data. Planning changes nothing. Private."""
