"""Low-frequency bases, their updates, and the perturbation theory."""
