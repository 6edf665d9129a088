"""Computing only the rows that a loss depends on. No result depends on this, but for rounding."""
