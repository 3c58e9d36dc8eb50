"""What one saver keeps in memory, and how its calls travel to the database and back."""
