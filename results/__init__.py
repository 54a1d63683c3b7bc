"""What tuning leaves behind: policy tables, their lookup, and trial records."""
