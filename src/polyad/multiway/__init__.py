"""The tensor models, a folder each, and what their results share."""
