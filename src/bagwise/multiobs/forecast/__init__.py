"""The models behind `MeanVarianceRegressor`."""
