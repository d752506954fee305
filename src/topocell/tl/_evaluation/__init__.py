"""Checking a reference before a run, and scoring labels and their baselines after it."""
