"""Regression targets for a statistic, from replicates, neighbours or residuals."""
