"""Penalised linear models, of columns or of a kernel."""
