"""Starts, and the strategies that escape local optima."""
