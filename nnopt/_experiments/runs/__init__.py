"""Recorded runs and races."""
