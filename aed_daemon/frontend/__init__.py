"""Stage 1: channel order and health, echo cancellation, the STFT and poses."""
