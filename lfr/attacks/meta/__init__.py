"""Mettack's meta-gradient, in factors: inner training, the factors, and the search among them."""
