"""The view that plays back training."""
