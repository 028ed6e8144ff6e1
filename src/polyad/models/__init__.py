"""One scikit-learn estimator a file. What they share is in `shared`."""
