"""AudioSet tags and promoted labels from EfficientAT's scores."""

from collections.abc import Sequence
from difflib import get_close_matches

import numpy as np

from aed_daemon.array_types import BoolArray, FloatArray
from aed_daemon.classification.class_names import validate_class_name
from aed_daemon.classification.conditions import MAX_EARLY_DURATION_S
from aed_daemon.classification.extractors import FeatureExtractor
from aed_daemon.classification.interface import Classifier, ClassScores
from aed_daemon.config.schema import ClassifierSettings
from aed_daemon.dsp.segment import Segment
from aed_daemon.errors import ConfigurationError
from aed_daemon.features.enhancement import enhance_segment
from aed_daemon.features.mobilenet_v3 import compute_sigmoid
from aed_daemon.features.networks import load_efficientat

# A promoted label has a probability of 0.5 at this score. The slope is on the score's square root.
PROMOTION_THRESHOLD, PROMOTION_SLOPE = 0.4, 10
MIN_TAG_SCORE = 0.05
# A descendant replaces its ancestor if it has this fraction of the ancestor's score.
MIN_CHILD_SCORE_RATIO = 0.25
# These classes describe the zero padding or the environment.
EXCLUDED_TAG_PREFIXES = ("Silence", "Inside, ", "Outside, ")
# AudioSet lists the ontology depth first. This maps a class to its last descendant.
LAST_DESCENDANT = {
    "Speech": "Speech synthesizer",
    "Shout": "Children shouting",
    "Laughter": "Chuckle, chortle",
    "Crying, sobbing": "Whimper",
    "Singing": "Rapping",
    "Breathing": "Snort",
    "Hands": "Clapping",
    "Animal": "Whale vocalization",
    "Domestic animals, pets": "Caterwaul",
    "Livestock, farm animals, working animals": "Honk",
    "Fowl": "Honk",
    "Wild animals": "Whale vocalization",
    "Bird": "Bird flight, flapping wings",
    "Insect": "Bee, wasp, etc.",
    "Music": "Scary music",
    "Musical instrument": "Scratching (performance technique)",
    "Plucked string instrument": "Ukulele",
    "Keyboard (musical)": "Harpsichord",
    "Percussion": "Steelpan",
    "Brass instrument": "Trombone",
    "Bowed string instrument": "Double bass",
    "Wind instrument, woodwind instrument": "Clarinet",
    "Bell": "Change ringing (campanology)",
    "Wind": "Wind noise (microphone)",
    "Water": "Gurgling",
    "Vehicle": "Skateboard",
    "Boat, Water vehicle": "Ship",
    "Motor vehicle (road)": "Traffic noise, roadway noise",
    "Emergency vehicle": "Fire engine, fire truck (siren)",
    "Rail transport": "Subway, metro, underground",
    "Aircraft": "Fixed-wing aircraft, airplane",
    "Engine": "Accelerating, revving, vroom",
    "Light engine (high frequency)": "Chainsaw",
    "Door": "Squeak",
    "Typing": "Computer keyboard",
    "Alarm": "Steam whistle",
    "Mechanisms": "Single-lens reflex camera",
    "Tools": "Drill",
    "Explosion": "Boom",
    "Wood": "Crack",
    "Glass": "Shatter",
    "Liquid": "Boiling",
    "Noise": "Vibration",
}


def select_top_tags(scores: FloatArray, labels: Sequence[str], tag_count: int) -> dict[str, float]:
    """The top `tag_count` classes, without ancestors that a descendant explains."""
    tags: dict[str, float] = {}
    for index in np.argsort(-scores, kind="stable"):
        label, score = labels[index], float(scores[index])
        if len(tags) == tag_count or score < MIN_TAG_SCORE:
            break
        if not label.startswith(EXCLUDED_TAG_PREFIXES):
            descendants = scores[index + 1 : labels.index(LAST_DESCENDANT.get(label, label)) + 1]
            if descendants.max(initial=0) < max(MIN_CHILD_SCORE_RATIO * score, MIN_TAG_SCORE):
                tags[label] = round(score, 3)
    return tags


class AudioSetLabeller:
    """Tags and promoted labels from EfficientAT's scores, beside any classifier."""

    def __init__(self, classifier: Classifier, settings: ClassifierSettings) -> None:
        self._network = network = load_efficientat(settings.efficientat)
        self._class_names = network.class_names
        shared: FeatureExtractor | None = getattr(classifier, "extractor", None)
        self._shares_network = shared is not None and shared.name == network.name
        self._tag_count = settings.tags
        self._promoted_masks = {
            validate_class_name(label): self._make_mask(label, names)
            for label, names in settings.promote.items()
        }
        self.promoted_labels = tuple(self._promoted_masks)

    def label_segment(
        self, segment: Segment, class_scores: ClassScores
    ) -> tuple[dict[str, float], dict[str, float]]:
        """The tags, and the probability of the most likely promoted label, if there is one."""
        if not segment.is_complete and segment.duration_s < MAX_EARLY_DURATION_S:
            return {}, {}  # The scores of a prefix are unreliable.
        scores = class_scores.audioset_scores if self._shares_network else None
        if scores is None:
            if not segment.is_complete:
                return {}, {}
            waveform = enhance_segment(segment).waveform
            output = self._network.embed_waveform(waveform)
            scores = compute_sigmoid(output.audioset_logits)
        tags = select_top_tags(scores, self._class_names, self._tag_count)
        promoted = {label: scores[mask].max() for label, mask in self._promoted_masks.items()}
        if not promoted:
            return tags, {}
        label = max(promoted, key=promoted.__getitem__)
        logit = PROMOTION_SLOPE * (np.sqrt(promoted[label]) - np.sqrt(PROMOTION_THRESHOLD))
        return tags, {label: float(1 / (1 + np.exp(-logit)))}

    def _make_mask(self, label: str, names: Sequence[str]) -> BoolArray:
        known = {name.casefold(): name for name in self._class_names}
        for name in names:
            if name.casefold() not in known:
                matches = [known_name for known_name in known if name.casefold() in known_name]
                matches += get_close_matches(name.casefold(), known, cutoff=0)
                raise ConfigurationError(
                    f"[classifier] promote: {name!r} of {label!r} is not an AudioSet class;"
                    f" the closest is {known[matches[0]]!r}"
                )
        return np.isin(list(known), [name.casefold() for name in names])
