"""The pipeline's `health` message."""

from collections.abc import Mapping
from dataclasses import dataclass

from aed_daemon.frontend.stage import FrontendStage
from aed_daemon.protocol.messages import Health, HealthState


@dataclass
class LossCounter:
    """Calls of `add_gap` with no audio between them count as one gap."""

    lost_sample_count: int = 0
    gap_count: int = 0
    is_in_gap: bool = False

    def add_gap(self, lost_sample_count: int) -> None:
        self.gap_count += not self.is_in_gap
        self.lost_sample_count += lost_sample_count
        self.is_in_gap = True


def get_health_state(
    frontend: FrontendStage, channel_order_fault: str | None, has_noise_model: bool
) -> tuple[HealthState, str | None]:
    monitor = frontend.channel_monitor
    if monitor.is_muted:
        return "no_audio", "every channel is digital silence; is the input muted?"
    states = zip(frontend.microphones, monitor.states, strict=True)
    if faults := [f"channel {channel}: {state}" for channel, state in states if state != "ok"]:
        return "degraded", ", ".join(faults)
    if problem := channel_order_fault or frontend.get_problem():
        return "degraded", problem
    if monitor.gate.is_present:
        return "ok", "the input has a noise gate: sounds below its threshold are lost"
    if not has_noise_model:
        return "starting", None
    if frontend.echo_remover and frontend.echo_remover.is_masking:
        return "starting", "the playback hides other sounds until its echo is known"
    if len(frontend.microphones) > 1 and (channels := frontend.unverified_channels):
        return "ok", f"cannot tell yet whether channels {channels} are connected: no sound so far"
    return "ok", None


def make_health(
    frontend: FrontendStage,
    state: tuple[HealthState, str | None],
    losses: LossCounter,
    rejection_counts: Mapping[str, int],
) -> Health:
    monitor = frontend.channel_monitor
    return Health(
        stream_time=round(frontend.stream_time, 6),
        state=state[0],
        reason=state[1],
        channels=list(frontend.microphones),
        levels_db=list(monitor.levels_db),
        channel_states=["dead" if monitor.is_muted else state for state in monitor.states],
        lost_frames=losses.lost_sample_count,
        gaps=losses.gap_count,
        rejection_counts=dict(rejection_counts),
    )
