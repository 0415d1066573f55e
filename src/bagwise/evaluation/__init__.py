"""Cross-validation beside baselines, its verdict, and the report."""
