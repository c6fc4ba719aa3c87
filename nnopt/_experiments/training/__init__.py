"""`train`: an MLP trained in place, for whole epochs."""
