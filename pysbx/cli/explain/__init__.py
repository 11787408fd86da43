"""`pysbx explain`: show what a launch would do."""
