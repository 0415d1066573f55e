"""Bags in, a row per bag out."""
