"""Multiparameter persistence landscapes and their statistics."""
