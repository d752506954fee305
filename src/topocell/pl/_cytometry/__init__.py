"""Plots of cytometry results."""
