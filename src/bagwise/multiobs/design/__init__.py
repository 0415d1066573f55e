"""From what `fit` was given to design points, each with its set of labels."""
