"""Additive splines, and random effects for categories."""
