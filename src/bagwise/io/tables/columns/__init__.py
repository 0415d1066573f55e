"""From cells to typed columns. `data.table` takes those, like any frame, to what a model sees."""
