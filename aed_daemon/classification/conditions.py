"""The conditions that have separate features, and the preclassification within them."""

from aed_daemon.dsp.segment import Segment

FULL, FAINT, EARLY = CONDITIONS = ("full", "faint", "early")
IMPULSIVE, SUSTAINED = "impulsive", "sustained"
# Each set of GMMs and calibration, with the condition whose features it scores.
MODEL_SET_CONDITIONS = {IMPULSIVE: FULL, SUSTAINED: FULL, FAINT: FAINT, EARLY: EARLY}
# A longer incomplete segment is classified best as if it were complete.
MAX_EARLY_DURATION_S = 0.8
MAX_FAINT_SNR_DB = 0.0


def select_condition(segment: Segment, snr_db: float) -> str:
    if not segment.is_complete and segment.duration_s < MAX_EARLY_DURATION_S:
        return EARLY
    return FAINT if snr_db < MAX_FAINT_SNR_DB else FULL


def select_model_set(condition: str, is_impulsive: bool) -> str:
    """Swerdlow et al.'s preclassification. A prefix or a faint sound does not show its length."""
    if condition != FULL:
        return condition
    return IMPULSIVE if is_impulsive else SUSTAINED
