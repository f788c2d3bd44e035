"""Stage 5: smoke and carbon monoxide alarms, and their chirps, found by temporal patterns."""
