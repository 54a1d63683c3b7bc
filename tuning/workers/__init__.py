"""The processes that build and run candidates, so that a crash costs one trial and not the study."""
