"""What resuming needs."""
