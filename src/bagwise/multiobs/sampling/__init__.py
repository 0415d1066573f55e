"""Finding rows that are near each other."""
