"""What one saver keeps in memory of recent threads."""
