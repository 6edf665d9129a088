"""Values that every layer shares: graphs, flips, settings and errors."""
