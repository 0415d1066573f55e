"""From files and options to what an estimator is given."""
