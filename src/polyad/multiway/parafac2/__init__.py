"""PARAFAC2: slices that share their loadings, and whose profiles may shift or differ in length."""
