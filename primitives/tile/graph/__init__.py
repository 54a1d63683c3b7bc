"""A tile kernel as typed values and statements. It depends on the arguments of a call, and on no knob."""
