"""The base estimator, the EM machinery and the moment estimators that several models use."""
