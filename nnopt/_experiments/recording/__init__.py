"""What is kept of a training loop, ours or the user's."""
