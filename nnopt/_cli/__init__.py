"""The nnopt command."""
