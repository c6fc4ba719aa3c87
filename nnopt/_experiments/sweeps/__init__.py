"""Many runs at once: the grid, its tasks, and who works on them."""
