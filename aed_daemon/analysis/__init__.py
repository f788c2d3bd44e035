"""Stage 7: separation, classification, localization and level of one decision's sound."""
