"""The labels that a daemon can publish, so that bridges can announce them before any event."""

from aed_daemon.client import Control, UserError
from aed_daemon.protocol.messages import ALARM_LABELS, UNKNOWN_LABEL

# The labels are fetched once for each model, so a busy daemon must get time to reply.
CONTROL_TIMEOUT_S = 10.0


def fetch_model_labels(endpoint: str, control_path: str | None) -> list[str]:
    """Without the model's classes if the control socket is out of reach, as on another host."""
    try:
        control = Control(endpoint, path=control_path, timeout_s=CONTROL_TIMEOUT_S)
        return list(control.status()["labels"])
    except UserError, KeyError:  # the status of release 0.2.0 has no `labels`
        return [*ALARM_LABELS, UNKNOWN_LABEL]
