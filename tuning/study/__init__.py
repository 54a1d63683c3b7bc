"""Runs studies on one card or several, records them, and sums them up."""
