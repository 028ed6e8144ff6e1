"""Block terms of multilinear rank (L, L, 1): matrices of low rank, each times a vector."""
