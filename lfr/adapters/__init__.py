"""Users' own models and `Data`, as the rest of the code needs them; and saved models."""
