"""Set functions that are learned from the labels."""
