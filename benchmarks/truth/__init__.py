"""Every estimator on simulated data whose truth is known, crossed with the traits of real data."""
