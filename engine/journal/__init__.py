"""A run's events in a store: encoding them, reading them back, and appending to them."""
