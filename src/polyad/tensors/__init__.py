"""Every kind of tensor, behind the protocol in `base`."""
