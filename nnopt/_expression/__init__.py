"""Expression graphs: tracing, derivatives, printers and the formula parser."""
