"""Objects to stored bytes and back. Nothing here does I/O, or knows the driver."""
