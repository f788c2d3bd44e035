"""Fit the bundled stage of a model, and calibrate it by cross-validation."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from aed_daemon.classification import evidence as terms
from aed_daemon.classification.conditions import CONDITIONS, MODEL_SET_CONDITIONS
from aed_daemon.classification.fused import MIN_CONFIDENCE, ModelSet, Stage
from aed_daemon.training.calibration import (
    CandidateScores,
    Trials,
    balance_classes,
    fit_coefficients,
)
from aed_daemon.training.example_tables import TrainingBase, build_feature_table
from aed_daemon.training.fused import REFERENCE_EXAMPLES_PER_COMPONENT
from aed_daemon.training.model_set import ModelSetData
from aed_daemon.training.tied_gmm import assign_components
from tools.bundled.audioset_classes import UNDECIDED_CLASSES

# The assumed mix of sounds in use. A `shifted` sound is of a class but unlike its examples: the
# similarity to that class is scaled. A `removed` one is out of set but close to the classes.
PRIORS = {"known": 0.4, "shifted": 0.4, "removed": 0.05, "negative": 0.15, "fan": 0.15}
FAN_CLASSES = ("_fan", "_hum", "_motor", "_engine")
SHIFTED_RATIO_RANGE = (0.0, 0.8)
# Constant within a class, and folded into its constant after the fit. `noise_support` is the
# support that NOISE_QUANTILE of the other sounds stay under, as in a CFAR detector.
CLASS_TERMS = ("noise_support", "has_no_support", "has_no_examples")
NOISE_QUANTILE = 0.98
TERMS = (*terms.EXAMPLE_TERMS, *terms.AUDIOSET_TERMS, *CLASS_TERMS)
# The starting points of the components: one relies on the examples and one on AudioSet. A term
# that is given as a tuple is fixed.
INITIAL_COEFFICIENTS = (
    {"constant": -6, "similarity": 16, "competitor": -6, "support": 3, "has_no_examples": (-50,)},
    {"constant": -8, "support": 12, "has_no_support": (-50,)}
    | dict.fromkeys(("similarity", "similarity_by_snr", "similarity_by_duration"), (0,))
    | dict.fromkeys(("competitor", "competitor_excess", "channel_ratio", "has_no_examples"), (0,)),
)
RIDGE_WEIGHT, OFFSET_RIDGE_WEIGHT = 2e-5, 2e-3
# A trial with little similarity and support is kept with this probability, to save time.
EASY_TRIAL_FRACTION = 0.03
# By timbre an alarm is an appliance's beep, so only the detector of alarm patterns reports it.
UNREPORTED_CLASSES = ("smoke_alarm",)
# In the reference, a clip keeps this many rows of each condition.
REFERENCE_ROW_COUNTS = dict(zip(CONDITIONS, (3, 1, 1), strict=True))


@dataclass(frozen=True)
class CorpusScores:
    """One model set's held-out scores, with the classes in the model's order."""

    data: ModelSetData
    scores: CandidateScores
    extra_terms: np.ndarray  # (rows, classes, AUDIOSET_TERMS and CLASS_TERMS)
    is_present: np.ndarray  # (rows, classes)
    is_decided: np.ndarray  # (rows, classes)
    is_fan: np.ndarray  # (rows,)

    def build_evidence(self, similarity_ratios=1.0):
        evidence = self.scores.scale_similarities(similarity_ratios).build_evidence()
        return np.concatenate((evidence[:, : self.data.class_count], self.extra_terms), axis=-1)


def score_model_set(name, table, rows, names, masks):
    classes, rows_range = names[: len(masks)], np.arange(len(table))
    components = assign_components(table, [REFERENCE_EXAMPLES_PER_COMPONENT] * len(names))
    data = ModelSetData(name, table, components, len(classes))
    scores = data.cross_validate(len(names))
    order = np.argsort(scores.classes)
    columns = scores.classes, scores.similarities, scores.log_likelihoods
    scores = CandidateScores(table, *(np.take_along_axis(x, order, 1) for x in columns))
    # A negative's own class is hidden, as for a sound that the corpus lacks.
    scores.similarities[rows_range, table.targets] *= table.targets < len(classes)

    labels = [(names[x], row.other_label) for x, row in zip(table.targets, rows, strict=True)]
    is_present = np.array([[name in pair for name in classes] for pair in labels])
    undecided = [sum((UNDECIDED_CLASSES.get(x, ()) for x in pair), ()) for pair in labels]
    is_decided = is_present | [[name not in each for name in classes] for each in undecided]
    audioset = np.array(
        [terms.build_audioset_evidence(row.features.audioset_logits, masks) for row in rows]
    )
    absent_support = np.where(is_decided & ~is_present, audioset[..., 0], np.nan)
    class_terms = np.float32(
        [
            np.nanquantile(absent_support, NOISE_QUANTILE, axis=0),
            ~masks[:, 0].any(axis=1),
            ~np.isin(range(len(classes)), table.targets),
        ]
    ).T
    repeated = np.broadcast_to(class_terms, (len(table), *class_terms.shape))
    extra_terms = np.concatenate((audioset, repeated), axis=-1, dtype=np.float32)
    is_fan = np.isin(np.take(names, table.targets), FAN_CLASSES)
    return CorpusScores(data, scores, extra_terms, is_present, is_decided, is_fan)


def build_trials(corpus):
    """All trials, and each one's class."""
    rng, data, is_target = np.random.default_rng(0), corpus.data, corpus.scores.is_target
    targets, is_known = data.table.targets, data.table.targets < data.class_count
    # Only AudioSet's scores can recover a shifted sound, so a class without them is not shifted.
    has_support = corpus.extra_terms[0, :, TERMS.index("has_no_support") - len(TERMS)] == 0
    is_shifted = is_target & np.isin(targets, np.flatnonzero(has_support))[:, None]
    shifted_ratios = np.where(is_shifted, rng.uniform(*SHIFTED_RATIO_RANGE, (len(targets), 1)), 1)
    ratios = {"shifted": shifted_ratios, "removed": ~is_target}
    parts = []
    for name, prior in PRIORS.items():
        rows = {"negative": ~is_known, "fan": corpus.is_fan}.get(name, is_known)
        evidence = corpus.build_evidence(ratios.get(name, 1.0))
        is_hard = evidence[..., TERMS.index("similarity")] > 0.2
        is_hard |= corpus.is_present | (evidence[..., TERMS.index("support")] > 0.5)
        fractions = np.where(is_hard, 1, EASY_TRIAL_FRACTION)
        is_trial = rows[:, None] & corpus.is_decided & (rng.random(is_hard.shape) < fractions)
        is_trial &= ~corpus.is_present | (name != "removed")
        weights = prior * balance_classes(targets, data.row_weights * rows)[:, None] / fractions
        columns = evidence, corpus.is_present, weights.astype(np.float32)
        parts.append((*(column[is_trial] for column in columns), np.nonzero(is_trial)[1]))
    *columns, classes = map(np.concatenate, zip(*parts, strict=True))
    return Trials(*columns), classes


def fit_calibration(corpus):
    """(classes, components, TERMS): shared coefficients, then a constant for each class."""
    trials, trial_classes = build_trials(corpus)
    entries = [[row.get(term, 0) for term in TERMS] for row in INITIAL_COEFFICIENTS]
    initial = np.array([np.hstack(row) for row in entries], float)
    is_fixed = np.array([[isinstance(entry, tuple) for entry in row] for row in entries])
    shared = fit_coefficients([trials], initial, np.where(is_fixed, 1, RIDGE_WEIGHT))
    coefficients = np.repeat(shared[None], corpus.data.class_count, axis=0)
    offsets = np.linspace(-3, 3, 61)
    logits = terms.compute_logits(shared, trials.evidence)
    for target in np.unique(trial_classes[trials.is_present]):
        rows = trial_classes == target
        signs = np.where(trials.is_present[rows], 1, -1)
        likelihoods = expit(signs * (logits[rows] + offsets[:, None])) + 0.01
        losses = OFFSET_RIDGE_WEIGHT * offsets**2 - np.log(likelihoods) @ trials.weights[rows]
        coefficients[target, :, 0] += offsets[losses.argmin()]
    return coefficients


def print_results(title, shares, targets):
    is_labelled, is_known = shares.max(axis=1) >= MIN_CONFIDENCE, targets < shares.shape[1]
    is_correct = shares.argmax(axis=1) == targets
    print(
        f"{title}: accuracy {np.mean((is_labelled & is_correct)[is_known]):.2f},"
        f" wrong {np.mean((is_labelled & ~is_correct)[is_known]):.2f},"
        f" out-of-set labelled {np.mean(is_labelled[~is_known]):.2f},"
        f" top-1 {np.mean(is_correct[is_known]):.2f}",
        flush=True,
    )


def score_corpus(clips, rows, names, masks, extractor):
    """Each model set's CorpusScores. `names` has the classes, then the negatives."""
    targets, folds = [names.index(clip.label) for clip in clips], [clip.fold for clip in clips]
    corpora = {}
    for name, condition in MODEL_SET_CONDITIONS.items():
        selected = [row for row in rows if row.features.condition == condition]
        pairs = [(row.clip_index, row.features) for row in selected]
        table = build_feature_table(pairs, targets, folds, TrainingBase(extractor, None, {}))
        corpora[name] = score_model_set(name, table, selected, names, masks)
    return corpora


def fit_stage(corpora, classes, masks, offsets):
    """The stage, and by condition the held-out (rows, classes) shares of the probability."""
    model_sets, shares = {}, dict.fromkeys(CONDITIONS, 0)
    for name, corpus in corpora.items():
        coefficients, condition = fit_calibration(corpus), MODEL_SET_CONDITIONS[name]
        coefficients[..., 0] += [[offsets.get(each, 0)] for each in classes]
        coefficients[np.isin(classes, UNREPORTED_CLASSES), :, 0] = terms.UNUSED_LOGIT
        presence = expit(terms.compute_logits(coefficients, corpus.build_evidence()))
        is_selected = corpus.data.row_weights[:, None] == 1
        shares[condition] += is_selected * terms.divide_probability(presence)
        coefficients, class_weights = np.split(coefficients, [-len(CLASS_TERMS)], axis=-1)
        class_terms = corpus.extra_terms[0, :, -len(CLASS_TERMS) :]
        coefficients[..., 0] += np.matvec(class_weights, class_terms)
        model_sets[name] = ModelSet(*corpus.data.fit_gmms(), coefficients)
    return Stage(model_sets, masks), shares


def write_reference(path, corpora, shares, names):
    arrays = {"class_names": np.array(names)}
    for name, condition in MODEL_SET_CONDITIONS.items():
        table, count = corpora[name].data.table, REFERENCE_ROW_COUNTS[condition]
        padded = np.pad(shares[condition], ((0, 0), (0, len(names))))
        table = replace(table, bundled_probabilities=padded[range(len(table)), table.targets])
        ranks = np.arange(len(table)) - np.searchsorted(table.example_ids, table.example_ids)
        arrays |= table[ranks < count].to_arrays(condition)
    np.savez_compressed(path, **arrays)
