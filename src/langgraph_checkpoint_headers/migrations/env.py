from langgraph_checkpoint_headers.migrations.environment import run

run()
