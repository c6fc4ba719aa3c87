"""Small real networks: train them, record any training loop, and map the loss around it."""
