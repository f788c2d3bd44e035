"""Stage 3: the multiple energy detector (MED), which finds when anything sounds."""
