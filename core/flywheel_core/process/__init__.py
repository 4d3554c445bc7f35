"""Commands, background jobs and the sandboxes that confine them."""
