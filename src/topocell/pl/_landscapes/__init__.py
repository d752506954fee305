"""Plots of landscapes, and of the clouds behind them."""
