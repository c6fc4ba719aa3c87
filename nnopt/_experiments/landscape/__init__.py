"""The loss around a network: planes, lines and sharpness."""
