"""The `fused` and `pretrained` models of releases 0.1.0 and 0.2.0, whose results are frozen."""
