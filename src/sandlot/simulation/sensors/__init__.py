"""What agents observe with."""
