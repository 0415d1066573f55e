"""Fitted functions as plain arrays: a small closed set that nests, and all that a model file stores."""
