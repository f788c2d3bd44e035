"""Stage 4, which tracks directions, and the localization and separation that analysis uses."""
