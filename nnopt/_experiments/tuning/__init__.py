"""Fair comparisons: tuning on an equal budget, and tournaments."""
