"""This saver beside the official one, on one server. Run it with `make bench`."""
