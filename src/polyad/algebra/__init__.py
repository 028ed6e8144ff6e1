"""CP models and the products, matchings and array plumbing that every other layer uses."""
