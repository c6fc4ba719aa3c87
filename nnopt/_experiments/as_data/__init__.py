"""The results as plain data, to be saved."""
