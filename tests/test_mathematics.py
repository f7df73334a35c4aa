"""Each equation against values worked out by hand, or by a slower and plainer route."""

import math

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import Ridge

from srcis import Prediction, Settings
from srcis.bench.figures import average_accuracy, forgetting
from srcis.bench.heads import RandomRidge
from srcis.evaluation import Tally
from srcis.learning.alignment import Detection, alignment_loss, next_temperature, pre_detect
from srcis.learning.discriminant import Discriminant
from srcis.learning.merging import added, composed
from srcis.learning.solved import twins
from srcis.learning.weighing import Prior, weighed
from srcis.memory.evidence import Evidence, Usual
from srcis.memory.experience import Experience
from srcis.memory.statistics import Statistics
from srcis.models.lora import Factors
from srcis.reasoning.fusion import having_a_say, refined
from srcis.reasoning.slow import valid_choice
from srcis.reasoning.switch import familiarity, is_hard


def clusters(seed, counts, width=6):
    random = np.random.default_rng(seed)
    classes = np.repeat(np.arange(len(counts)), counts)
    mixing = random.normal(size=(width, width))
    return random.normal(size=(len(counts), width))[classes] + random.normal(
        size=(len(classes), width)
    ) @ mixing, classes


def solved(x, y, shrinkage):
    return Discriminant(Statistics.empty(x.shape[1]).add(torch.tensor(x), torch.tensor(y)), shrinkage)


def test_experience_eq_1_to_3():
    first = Experience().after([0.2, 0.6], 0.1, "first-batch")
    assert (first.mean, first.deviation) == pytest.approx((0.4, 0.2))
    second = first.after([0.8, 1.0], 0.1, "first-batch")
    assert (second.mean, second.deviation) == pytest.approx((0.09 + 0.36, 0.01 + 0.18))
    averaged = first.after([0.8, 1.0], 0.1, "average")
    assert (averaged.mean, averaged.deviation) == pytest.approx((0.65, 0.15))
    assert first.after([0.8], 0.1, "average").after([1.0], 0.1, "average") == averaged


def test_switch_section_3_4():
    def hard(confidence, experience):
        confidence = torch.tensor(confidence, dtype=torch.float64)
        return is_hard(confidence, confidence, experience, Settings.of({"recipe": "paper"})).tolist()

    assert hard([0.671, 0.673], Experience(mean=0.8, deviation=0.1, batches=1)) == [True, False]
    assert hard([0.999], Experience(mean=1, deviation=0, batches=1)) == [False]


def test_pre_detection_eq_4_to_7():
    confidence = [0.9, 0.7, 0.7, 0.3, 0.3, 0.3, 0.1, 0.1, 0.1, 0.1, 0.62, 0.38]
    right = [True, False, False, True, True, True, False, False, False, False, True, False]
    assert pre_detect(confidence, right, Experience(mean=0.5, deviation=0.1, batches=1), 1.28) == (1, 2, 3, 4)
    assert pre_detect(confidence, right, Experience(), 1.28) == (0, 0, 0, 0)


@pytest.mark.parametrize(
    ("counts", "direction", "expected"),
    [
        ((3, 1, 1, 1), "formula", 1.028478),  # σ(4/2) = 0.880797
        ((3, 1, 1, 1), "prose", 0.873476),  # σ(2/4) = 0.622459
        ((2, 0, 0, 0), "formula", 1.1),
        ((0, 2, 0, 0), "formula", 0.8),
        ((0, 0, 0, 0), "formula", 1.0),
        ((3, 1, 1, 1), "off", 1.0),
    ],
)
def test_temperature_eq_8(counts, direction, expected):
    assert next_temperature(torch.ones(1), Detection(*counts), 1.2, direction).item() == pytest.approx(expected, 1e-5)


def test_alignment_loss_eq_9():
    scores = torch.tensor([[2.0, 50.0, 1.0], [0.0, 50.0, 3.0]])
    loss = alignment_loss(scores, torch.tensor([0, 2]), torch.tensor([2.0, 1.0, 0.5]), torch.tensor([0, 2]))
    # Scaled: (1, 2) and (0, 6). The absent class 1 takes no part.
    assert loss.item() == pytest.approx((math.log(1 + math.e) + math.log(1 + math.exp(-6))) / 2)


def test_composition_eq_10_has_the_cross_terms_and_a_gradient():
    one = {"w": Factors(torch.tensor([[1.0, 0.0]]), torch.tensor([[2.0], [0.0]]))}
    two = {"w": Factors(torch.tensor([[0.0, 1.0]]), torch.tensor([[0.0], [3.0]]))}
    alpha = torch.tensor([0.5, 2.0], requires_grad=True)
    a, b = composed([one, two], alpha)["w"]
    assert (b @ a).tolist() == [[0.5, 2.0], [3.0, 12.0]]
    (b @ a).sum().backward()  # (2α₁ + 3α₂)(α₁ + α₂)
    assert alpha.grad.tolist() == [12.0, 14.5]


@pytest.mark.parametrize("seed", range(3))
def test_adding_adapters_is_exact_up_to_the_rank_and_nearest_beyond(seed):
    torch.manual_seed(seed)
    adapters = [{"w": Factors(torch.randn(2, 9), torch.randn(7, 2))} for _ in range(3)]
    total = sum(adapter["w"].b @ adapter["w"].a for adapter in adapters).numpy()
    u, values, vh = np.linalg.svd(total)
    for rank in (6, 4):
        a, b = added(adapters, rank)["w"]
        assert len(a) == rank
        np.testing.assert_allclose(b @ a, u[:, :rank] * values[:rank] @ vh[:rank], atol=1e-4)


def cosines(discriminant, x):
    own, x = discriminant.directions, torch.tensor(x).float()
    return (x @ own.weight.T + own.bias) / (x @ own.sketch.T + own.sketch_bias).norm(dim=1, keepdim=True)


def moments(x, y):
    means = np.stack([x[y == c].mean(0) for c in range(y.max() + 1)])
    return means, (x - means[y]).T @ (x - means[y])


def plain_cosines(x, y, inputs, scalars=None):
    """The method page's formulas, with a matrix inverse."""
    (means, scatter), width, counts = moments(x, y), x.shape[1], np.bincount(y)
    spread, freedom, centre = np.trace(scatter), len(y) - len(means), means.mean(0)
    directions = min(width, 1 / ((scatter**2).sum() / spread**2 - 1 / freedom))
    floor = scalars[0] if scalars else 2 * directions * (spread + 0.3) / (freedom + 1) / width
    metric = np.linalg.inv(scatter + floor * np.eye(width))
    squares, leverage = np.diag((means - centre) @ metric @ (means - centre).T), np.trace(metric @ scatter) / freedom
    noise = leverage / (1 - leverage)
    scalars = scalars or (floor, noise, (squares.mean() + noise) / len(means))
    noise, lift = scalars[1:3]
    own = np.diag((inputs - centre) @ metric @ (inputs - centre).T)
    centring = np.eye(len(means)) - 1 / len(means)
    errors = centring @ np.diag(noise / counts) @ centring  # The expected products of the centred means' errors.
    lengths = np.sqrt(np.outer(own + lift, np.maximum(squares - np.diag(errors), squares / 2) + lift))
    units = np.c_[(means - centre) @ np.linalg.cholesky(metric), np.full(len(means), lift**0.5)]
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    nearest = scalars[3] if len(scalars) > 3 else (units @ units.T * (counts > counts[:, None])).max(1).clip(0)
    lengths = np.maximum(lengths, np.sqrt(np.outer(own + lift, squares + lift)) * 2 * nearest / (1 + nearest))
    scalars = (*scalars[:3], nearest)
    lift = lift + centring @ (noise / counts) / len(means)
    return ((inputs - centre) @ metric @ (means - centre).T + lift) / lengths, scalars


@pytest.mark.parametrize("seed", range(3))
def test_statistics_add_up_in_any_grouping_and_survive_storage(seed):
    x, y = clusters(seed, [1, 7, 30], width=600)
    statistics = Statistics.empty(600)
    for part in np.array_split(np.random.default_rng(seed).permutation(len(y)), 5):
        statistics.add(torch.tensor(x[part]), torch.tensor(y[part]))
        statistics = Statistics.unfolded(statistics.sums.float(), **statistics.folded())
    means, scatter = moments(x, y)
    np.testing.assert_allclose(statistics.means, means, atol=1e-4)
    np.testing.assert_allclose(statistics.scatter, np.triu(scatter), atol=1e-6 * scatter.max())


@pytest.mark.parametrize("seed", range(3))
def test_scores_are_cosines_in_the_whitened_space(seed):
    x, y = clusters(seed, [20, 4, 11])
    np.testing.assert_allclose(cosines(solved(x, y, 2), x + 1), plain_cosines(x, y, x + 1)[0], atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_held_out_cosines_match_refitting_without_each_group(seed):
    x, y = clusters(seed, [2, 5, 9])
    groups = np.eye(16, dtype=bool) | (y[:, None] == y) & (np.random.default_rng(seed).random((16, 16)) < 0.3)
    groups[0, 1] = groups[1, 0] = groups[2:6, 6] = groups[6, 2] = False
    scalars = plain_cosines(x, y, x)[1]
    expected = [plain_cosines(x[~group], y[~group], x[[at]], scalars)[0][0] for at, group in enumerate(groups)]
    assert groups.sum(1).max() > 2
    np.testing.assert_allclose(solved(x, y, 2).held_out(*map(torch.tensor, (x, y, groups))), expected, atol=1e-4)


def test_twins_are_near_examples_of_one_class_and_leave_half_of_it():
    points = torch.tensor([[0.0], [0.01], [0.02], [5], [0.0], [9]])
    groups = twins(points, torch.tensor([0, 0, 0, 0, 1, 1]), torch.tensor([4, 2]))
    assert [row.nonzero().flatten().tolist() for row in groups[[0, 3, 4]]] == [[0, 1], [3], [4]]


def test_a_small_class_is_not_crowded_out_by_a_large_one():
    random = np.random.default_rng(0)
    centres, y = random.normal(size=(6, 400)) * 0.35, np.repeat(range(6), [100] * 5 + [3])
    x = centres[y] + random.normal(size=(503, 400))
    discriminant = solved(x, y, 2)
    for category in (0, 5):
        answers = cosines(discriminant, centres[category] + random.normal(size=(200, 400))).argmax(1)
        assert (answers == category).double().mean() > 0.75


def test_a_class_between_two_others_keeps_its_inputs():
    random, y = np.random.default_rng(0), np.repeat(range(3), 100)
    learned, new = (random.normal(size=(300, 50)) + np.outer(y, np.eye(50)[0]) * 8 for _ in range(2))
    assert (cosines(solved(learned, y, 2), new).argmax(1).numpy() == y).mean() > 0.99


def opinions_on_two_classes(seed, count=400):
    """The first two tell something, and the third is noise."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 3))
    y = (random.random(count) < 1 / (1 + np.exp(-x @ [1.5, 0.7, 0]))).astype(int)
    return x, y, (torch.tensor(np.stack([0 * x, x], 1)), torch.ones(count, 2, dtype=torch.bool), torch.tensor(y))


@pytest.mark.parametrize("seed", range(3))
def test_weights_are_those_of_logistic_regression_also_over_several_lessons(seed):
    x, y, lesson = opinions_on_two_classes(seed)

    def loss(unknowns):
        """Some labels are by chance. The prior of their share is that of ten labels that were not."""
        weights, chance = unknowns[:3], unknowns[3]
        likelihoods = (1 - chance) * expit((2 * y - 1) * (x @ weights)) + chance / 2
        return weights @ weights / 2 - np.log(likelihoods).sum() - 10 * np.log(1 - chance)

    best = minimize(loss, [1, 1, 0, 0.1], bounds=[(None, None)] * 3 + [(0.001, 0.2)]).x
    expected, priors = best[:2], [Prior(0, 1)] * 3
    evidence = weighed(Evidence(), priors, *lesson, 1)
    assert [*evidence.weights[:2], evidence.chance] == pytest.approx([*expected, best[3]], abs=0.02)
    evidence = Evidence()
    for parts in zip(*(part.chunk(4) for part in lesson), strict=True):
        evidence = weighed(evidence, priors, *parts, 1)
    assert evidence.weights[:2] == pytest.approx(expected, abs=0.12)
    assert [weight > 0 for weight in weighed(Evidence(), [Prior(0, 1, 3)] * 3, *lesson, 1).weights] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize("wrong", [0, 0.05, 0.15])
def test_wrong_labels_do_not_lower_a_weight(wrong):
    torch.manual_seed(0)
    scores = 6 * torch.randn(2000, 30, dtype=torch.float64)
    classes = torch.multinomial(scores.softmax(1), 1)[:, 0].where(torch.rand(2000) >= wrong, torch.randint(30, [2000]))
    evidence = weighed(Evidence(), [Prior(0.5, 1)], scores[..., None], torch.ones(2000, 30).bool(), classes, 1)
    assert evidence.weights == pytest.approx([1], abs=0.08)


def test_a_step_shares_out_only_the_classes_that_it_knows():
    answers = torch.tensor([[0.4, 0.2, 0.3, 0.1], [0.3, 0.2, 0.4, 0.1]]).log()
    among = having_a_say(answers, torch.tensor([True, True, False, False]))
    # √0.9 / √0.1 = 3, so the odds go from 2:1 to 2:3. The second answer is a class that the step lacks.
    found = refined(answers, torch.tensor([0.1, 0.9, 1, 1]).log(), among, [1, 0.5]).exp()
    np.testing.assert_allclose(found, [[0.24, 0.36, 0.3, 0.1], [0.3, 0.2, 0.4, 0.1]], atol=1e-6)


def test_familiarity_is_a_share_of_the_usual_values():
    usual = Usual().after(np.linspace(0, 1, 900)).after(np.linspace(2, 3, 400))
    assert familiarity(torch.tensor([1, 2.25, 2.5, 4]), usual).tolist() == pytest.approx([0, 0.25, 0.5, 1], abs=0.01)
    assert familiarity(torch.zeros(1), Usual().after([0.1, 0.2])).isnan().all()


@pytest.mark.parametrize(
    ("reply", "choice"),
    [
        ("B", 1),
        ("Answer: c.", 2),
        ("(A)", 0),
        ("The answer is D", 3),
        ("B. orange juice", 1),
        ("It is Orange Juice.", 1),
        ("An orange.", 0),
        ("A maple tree", 2),
        ("maple_tree", 2),
        ("vitamin C", 3),
        ("A or B", None),
        ("A. orange juice", None),
        ("an orange beside orange juice", None),
        ("orangeade", None),
        ("I can't tell", None),
        ("E", None),
        ("", None),
    ],
)
def test_a_valid_answer_picks_exactly_one_option(reply, choice):
    assert valid_choice(reply, ["orange", "orange juice", "maple_tree", "Vitamin-C"]) == choice


def test_calibration_error():
    tally = Tally()
    for confidence, label in [(0.9, "a"), (0.9, "a"), (0.9, "b"), (0.3, "a")]:
        tally.add(Prediction(label, confidence, "fast", False, (), "", label, hard=False, familiarity=None), "a")
    assert tally.evaluation(0).ece == pytest.approx(3 / 4 * (0.9 - 2 / 3) + 1 / 4 * 0.7)


def test_average_accuracy_and_forgetting():
    matrix = [[0.8], [0.9, 0.7], [0.6, 0.8, 1.0]]
    assert average_accuracy(matrix) == pytest.approx(0.8)
    assert forgetting(matrix) == pytest.approx((0.3 - 0.1) / 2)
    assert forgetting([[0.8]]) is None


def test_the_ranpac_head_is_ridge_regression_on_all_tasks():
    x, y = clusters(0, [20] * 4)
    features, head = torch.tensor(x).float(), RandomRidge(6, 4, seed=0, size=50)
    for task in (y < 2, y >= 2):
        head.learn(features[task], torch.tensor(y[task]))
    lifted = np.maximum(x @ head._projection.double().numpy(), 0)
    expected = Ridge(head._ridge, fit_intercept=False).fit(lifted, np.eye(4)[y]).predict(lifted)
    np.testing.assert_allclose(head.scores(features), expected, atol=1e-4)
