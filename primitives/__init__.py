"""CUB's collectives as objects that a kernel can call, and the machinery that builds them."""
