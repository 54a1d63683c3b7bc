"""Puts the launch of a tile kernel into PyTorch's graphs. It goes down through these modules:

dynamo     under torch.compile, makes the launch one node, which later goes on to `tracing`
tracing    refuses what a graph cannot hold, and asks `writes` which tensors the kernel may write
custom_op  what stands for the launch in a graph, with `aliases` and `carriers` for its tensors
guards     has the function traced again if the tensors overlap otherwise in a later call
"""
