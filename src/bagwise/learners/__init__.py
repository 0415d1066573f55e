"""One protocol for learners, the learners, and the one ensemble that blends them."""
