"""What `reduce` and `scan` share."""
