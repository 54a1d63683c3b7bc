"""The study of one kernel at many shapes, which ends in a rule."""
