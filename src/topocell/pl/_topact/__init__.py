"""Plots of TopACT's results."""
