"""What can be learned: statistics of several labels, properties derived from them, and losses."""
