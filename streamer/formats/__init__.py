"""Messages and files to columns, and predictions to bytes."""
