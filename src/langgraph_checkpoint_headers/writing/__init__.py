"""How a put or a task's writes travel to the database: queued, judged, planned and sent."""
