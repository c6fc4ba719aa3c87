"""Loss surfaces of two variables."""
