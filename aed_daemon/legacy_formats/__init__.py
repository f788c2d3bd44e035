"""Code that only reads released formats. Nothing but the loaders imports it."""
