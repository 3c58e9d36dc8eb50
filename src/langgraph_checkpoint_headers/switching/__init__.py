"""Moving threads between this saver and langgraph-checkpoint-postgres."""
