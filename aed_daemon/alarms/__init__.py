"""Stage 5: smoke and carbon monoxide alarms, recognized by their temporal patterns."""
