"""The model file and its older formats."""
