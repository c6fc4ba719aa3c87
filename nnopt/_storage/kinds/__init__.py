"""How each kind of object becomes plain data, and back. Each module has a list CODECS."""
