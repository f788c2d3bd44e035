"""Stage 6: the only owner of ids, open events, tracks, mutes and what is ignored."""
