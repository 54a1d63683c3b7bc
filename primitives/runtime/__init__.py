"""The one way to the GPU, for `cb.ops`, users' kernels and the tuner.

A planner makes a `Plan`: launches whose addresses, shapes and numbers are left open. A `Program` is that plan, built
and loaded. A `Dispatcher` finds the program for a call's arguments and runs it.
"""
