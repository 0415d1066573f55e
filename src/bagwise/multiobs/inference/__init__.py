"""How sure a property is: intervals for it, and a test of each column."""
