"""Steps from the bags that a user gives to those that the members see: for text, events and nested bags."""
