"""Whole jobs on checkpoints. Each is a function that returns a report, and prints nothing."""
