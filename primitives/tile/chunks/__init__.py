"""Proves that a program's answer does not depend on the length of `tile.chunks`, float rounding aside.

A program for which that cannot be proved gets each range as one chunk, as `interpret` does. The proof follows three
kinds of value through a loop over chunks:

- A **fixed** value is the same in every turn.
- A **part** is this chunk's part of a tile that could be computed for the whole range at once.
- A **running total** is a variable into which each turn folds a part.

`values` tells them apart. `proof` asks that all that the loop writes be parts, and all that it carries on be running
totals or those of an online `softmax`.
"""
