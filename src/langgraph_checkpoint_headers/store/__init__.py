"""Long-term memory: LangGraph's `BaseStore`, on a saver's database."""
