"""Optimizers: the base class, the rules, conventions, schedules and parameter trees."""
