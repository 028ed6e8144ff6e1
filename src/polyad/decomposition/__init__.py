"""The public calls on tensors: check the input, run a solver, build the result."""
