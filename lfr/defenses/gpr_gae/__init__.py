"""GPR-GAE (Lee and Park, 2025): an autoencoder that weighs each edge by how well it fits."""
