"""Things to do with optimizers: surfaces, runs, sweeps and networks."""
