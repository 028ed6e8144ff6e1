"""Whatever a caller passes as a tensor, checked and labelled once."""
