"""What a single thread calls: relaxed loads and stores, and assertions."""
