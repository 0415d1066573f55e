"""The predictive distribution, and how one is fitted and calibrated."""
