"""The groups of points that drive a model's predictions."""
