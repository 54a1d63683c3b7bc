"""The search through a space: samplers, what earlier studies advise, and the loop that runs the trials."""
