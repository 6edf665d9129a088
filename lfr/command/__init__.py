"""The only code that knows Hydra: it turns a command line into cells, and launches them."""
