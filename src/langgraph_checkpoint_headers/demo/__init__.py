"""The demo, and the scripted agent that it shares with the benchmark and the tests."""
