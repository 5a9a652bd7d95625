"""Running the loop again over a recording."""
