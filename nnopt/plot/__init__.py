"""Figures in matplotlib. Each takes `ax=` or `fig=`, and leaves global settings alone."""

__all__: list[str] = []
