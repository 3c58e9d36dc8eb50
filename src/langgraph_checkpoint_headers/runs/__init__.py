"""Which run a call belongs to, and the claims that make a thread one caller's."""
