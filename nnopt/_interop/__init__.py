"""Other libraries' optimizers as entrants."""
