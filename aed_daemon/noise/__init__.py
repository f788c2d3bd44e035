"""Stage 2: the stationary noise, steady sources and motors that other sounds are heard over."""
