import pytest
import torch

from mucg_plugin.evaluation.results import build_label_verdict
from mucg_plugin.labeling.accuracy_estimate import estimate_label_accuracy
from mucg_plugin.structures.pseudo_labels import NO_LABEL, TopScores


def generate_scores(class_count, mean):
    generator = torch.Generator().manual_seed(0)
    truth = torch.randint(class_count, (1000,), generator=generator)
    scores = torch.randn(1000, class_count, generator=generator)
    scores[torch.arange(1000), truth] += mean
    return TopScores.from_matrix(scores), truth


@pytest.mark.parametrize('class_count', [30, 400])
@pytest.mark.parametrize('mean', [0, 4, 5])
def test_estimate_is_near_the_accuracy_of_the_best_match(class_count, mean):
    scores, truth = generate_scores(class_count, mean)
    labels = scores.classes[:, 0].long()
    expected = (labels == truth).float().mean().item()
    assert estimate_label_accuracy(scores, labels, class_count) == pytest.approx(expected, abs=0.08)


@pytest.mark.parametrize('class_count', [30, 400])
def test_heavy_tailed_noise_is_not_mistaken_for_matches(class_count):
    torch.manual_seed(0)
    noise = torch.distributions.StudentT(30).sample((1000, class_count))
    scores = TopScores.from_matrix(noise / noise.std())
    assert estimate_label_accuracy(scores, scores.classes[:, 0], class_count) < 0.1


@pytest.mark.parametrize('correct_count', [0, 300, 700])
def test_wrong_labels_lower_the_estimate(correct_count):
    scores, truth = generate_scores(100, 6)
    labels = torch.cat([truth[:correct_count], (truth[correct_count:] + 1) % 100])
    assert estimate_label_accuracy(scores, labels, 100) == pytest.approx(
        correct_count / 1000, abs=0.02
    )


def test_rejected_images_are_not_counted():
    scores, truth = generate_scores(100, 6)
    truth[::2] = NO_LABEL
    assert estimate_label_accuracy(scores, truth, 100) > 0.97
    assert estimate_label_accuracy(scores, truth.fill_(NO_LABEL), 100) == 0


@pytest.mark.parametrize(('accuracy', 'word'), [(0.68, 'FAIL'), (0.75, 'UNCERTAIN'), (0.9, 'PASS')])
def test_verdict(accuracy, word):
    verdict = build_label_verdict({'estimated_label_accuracy': accuracy})
    assert verdict.startswith(f'Labels: {word}, an estimated {round(100 * accuracy)}%')
