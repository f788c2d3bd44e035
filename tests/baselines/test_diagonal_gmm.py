import numpy as np
from scipy.special import logsumexp, softmax
from sklearn.mixture import GaussianMixture

from aed_daemon.baselines.diagonal_gmm import DiagonalGmmBank
from aed_daemon.classification.likelihoods import compute_posteriors, fuse_channels, log_sum_exp
from aed_daemon.training.baselines.diagonal_gmm import fit_gmm, sample_gmm
from aed_daemon.training.temperature_scaling import fit_inverse_temperature


def test_scores_equal_scikit_learns_in_a_bank_of_mixed_sizes(rng):
    fitted = [
        GaussianMixture(size, covariance_type="diag", random_state=0).fit(
            rng.normal(size, size, (300, 20))
        )
        for size in (1, 6, 10)
    ]
    bank = DiagonalGmmBank.concatenate_banks(
        [
            DiagonalGmmBank(
                mixture.weights_[None], mixture.means_[None], mixture.covariances_[None]
            )
            for mixture in fitted
        ]
    )
    vectors = rng.normal(3, 5, (40, 20))
    expected = np.transpose([mixture.score_samples(vectors) for mixture in fitted])
    np.testing.assert_allclose(bank.compute_log_likelihoods(vectors), expected, rtol=1e-5)


def test_log_domain_functions_do_not_underflow(rng):
    values = rng.normal(-5_000, 100, (4, 7))
    np.testing.assert_allclose(log_sum_exp(values), logsumexp(values, axis=1))
    np.testing.assert_allclose(compute_posteriors(values), softmax(values, axis=1))


def test_fusion_averages_active_channels():
    log_likelihoods = np.array([[-1.0, -2], [-1, -2], [-9, -3], [0, -500]])
    assert fuse_channels(log_likelihoods, np.array([True, True, True, False])).argmax() == 1
    assert fuse_channels(log_likelihoods, np.ones(4, bool)).argmax() == 0


def test_fit_gmm_recovers_sampled_gmm(rng):
    true = DiagonalGmmBank(
        np.array([[0.25, 0.75]]), np.array([[[-5.0], [5]]]), np.array([[[1.0], [4]]])
    )
    estimated = fit_gmm(sample_gmm(true, 4_000, rng), 2, np.array([0.01]), rng)
    order = estimated.means[0, :, 0].argsort()
    np.testing.assert_allclose(estimated.weights[0, order], true.weights[0], atol=0.03)
    np.testing.assert_allclose(estimated.variances[0, order], true.variances[0], rtol=0.15)


def test_temperature_scaling_corrects_overconfidence(rng):
    calibrated = rng.normal(0, 2, (2_000, 4))
    targets = np.array([rng.choice(4, p=row) for row in compute_posteriors(calibrated)])
    assert 0.085 < fit_inverse_temperature(10 * calibrated, targets) < 0.115
