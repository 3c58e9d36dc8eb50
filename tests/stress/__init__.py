"""Several processes on the same threads, under faults. `make stress` runs each scenario in turn."""
