"""What each special case and each member of an ensemble earns."""
