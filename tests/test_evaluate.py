"""`evaluate`, on an ONNX model that names an image's strongest colour, so that every score is known beforehand."""

import csv
import json
import shutil
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from colour_model import write_colour_model
from helpers import make_domain, make_image, read_csv
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.calibration import calibration_curve

import grada_mm
from grada_mm.cli.main import main
from grada_mm.errors import GradaError
from grada_mm.evaluation.intervals import accuracy_interval, mean_class_interval
from grada_mm.evaluation.reliability import coverage_curve
from grada_mm.evaluation.scorecard import score
from grada_mm.evaluation.scorecard_text import describe
from grada_mm.inference.inferencer import Prediction

CLASSES = ['red ant', '=green', '青']


@pytest.fixture(scope='module')
def model(tmp_path_factory):
    return write_colour_model(tmp_path_factory.mktemp('colours') / 'student.onnx', CLASSES)


@pytest.fixture
def folder(tmp_path):
    """Ten images, of which one red ant is green."""
    make_image(tmp_path / 'images' / 'Red_Ant' / 'odd.png', colour=1)
    return make_domain(tmp_path / 'images', {'Red_Ant': 4, '=green': 3, '青': 2})


def write_table(path, header, rows):
    with open(path, 'w', newline='', encoding='utf-8') as file:
        csv.writer(file).writerows([header, *rows])
    return path


def pairs_of(folder):
    return [(str(file), file.parent.name) for file in sorted(folder.rglob('*.png'))]


def test_the_command_prints_and_writes_the_scores(model, folder, tmp_path, capsys):
    main(['evaluate', str(model), str(folder), '--out', str(tmp_path / 'metrics.json')])
    written = json.loads((tmp_path / 'metrics.json').read_text())
    assert (written['format'], written['version']) == ('grada-mm/scorecard', 1)
    assert (written['accuracy'], written['scored_images'], written['unknown']) == (90, 10, None)
    assert written['mean_class_accuracy'] == pytest.approx(100 * 2.8 / 3)
    assert written['confusion_matrix'] == [[4, 1, 0], [0, 3, 0], [0, 0, 2]]
    assert written['per_class']['=green'] == pytest.approx(
        {'precision': 75, 'recall': 100, 'f1': 600 / 7, 'support': 3}
    )
    assert written == grada_mm.evaluate(model, folder).to_dict()
    printed = capsys.readouterr().out
    assert '90.00%  (95% interval 59.6 to 98.2; 10 images)' in printed and "'red ant' taken for '=green'" in printed


class Frame(dict):
    columns = property(list)


@pytest.mark.parametrize('form', ['archive', 'table', 'pairs', 'frame', 'several', 'numbered', 'table inside'])
def test_every_form_of_input_gives_the_same_scores(form, model, folder, tmp_path):
    pairs, expected, options = pairs_of(folder), grada_mm.evaluate(model, folder), {}
    if form == 'archive':
        images = shutil.make_archive(tmp_path / 'images', 'zip', folder)
    elif form == 'table':
        images = write_table(tmp_path / 'list.csv', ['file', 'label', 'truth'], [(a, '青', b) for a, b in pairs[::-1]])
        options = {'label_column': 'truth'}
    elif form == 'frame':
        images = Frame(image=[path for path, _ in pairs], species=[label for _, label in pairs])
    elif form == 'numbered':
        numbers = {'青': 0, 'Red_Ant': 1, '=green': 2}  # not the model's order
        images = tmp_path / 'list.txt'
        images.write_text(''.join(f'{path} {numbers[label]}\n' for path, label in pairs), encoding='utf-8')
    elif form == 'table inside':
        images = tmp_path / 'flat'
        images.mkdir()
        rows = [(shutil.copy(path, images / f'{row}.png').name, label) for row, (path, label) in enumerate(pairs)]
        write_table(images / 'answers.csv', ['file', 'label'], rows)
    else:
        images = pairs if form == 'pairs' else [pairs[:4], folder]
    result = grada_mm.evaluate(model, images, **options)
    assert (result.confusion_matrix, result['accuracy']) == (expected.confusion_matrix, 90)
    assert result.calibration.ece == pytest.approx(expected.calibration.ece)


def test_a_partly_filled_to_label_csv_with_unknown_classes(model, tmp_path):
    labels = ['red ant', "'=green", '', 'red ant', '(none)', 'wasp', '']
    rows = [(make_image(tmp_path / f'{row}.png', row), label, '青', 'unsure') for row, label in enumerate(labels)]
    table = write_table(tmp_path / 'to_label.csv', ['path', 'label', 'suggestion', 'reason'], rows)
    result = grada_mm.evaluate(model, table)
    assert (result.accuracy, result.scored_images, result.unlabelled_images) == (100, 3, 2)
    assert (result.unknown.labels, result.unknown.overall_accuracy) == ({'(none)': 1, 'wasp': 1}, 60)
    assert result.per_class['=green'].precision == 50 and result.per_class['青'].recall is None
    assert result.coverage[-1].accuracy == 60
    assert "'wasp' (1)" in str(result) and 'want of a label: 2' in str(result)


@pytest.mark.parametrize(
    ('header', 'cells', 'options', 'message'),
    [
        (['label', 'suggestion'], ['', '青'], {}, 'has no labels'),
        (['label'], ['wasp'], {}, "labels 'wasp', and none is a class.*'red ant'"),
        (['label'], ['1'], {}, 'as numbers.*classes.txt'),
        (['label'], ['青'], {'label_column': 'truth'}, "no column 'truth'"),
        (['mine', 'yours'], ['青', '青'], {}, 'several columns.* --label-column NAME'),
    ],
)
def test_labels_that_cannot_be_scored_are_refused(header, cells, options, message, model, folder, tmp_path):
    table = write_table(tmp_path / 'list.csv', ['path', *header], [(path, *cells) for path, _ in pairs_of(folder)])
    with pytest.raises(GradaError, match=message):
        grada_mm.evaluate(model, table, **options)


def test_out_replaces_no_input_and_an_unreadable_image_is_named(model, folder, tmp_path):
    table = write_table(tmp_path / 'list.csv', ['path', 'label'], pairs_of(folder))
    for out in (table, model, folder / '青' / '0.png'):
        before = out.read_bytes()
        with pytest.raises(GradaError, match='overwrit'):
            grada_mm.evaluate(model, table, out)
        assert out.read_bytes() == before
    (folder / '青' / '0.png').write_text('no')
    with pytest.raises(GradaError, match='Cannot read the image .*0.png'):
        grada_mm.evaluate(model, table, tmp_path / 'metrics.json')
    assert not (tmp_path / 'metrics.json').exists()


def test_labels_that_the_run_trained_on_are_pointed_out(model, folder, tmp_path):
    home = tmp_path / 'run'
    home.mkdir()
    shutil.copy(model, home)
    assert 'trained on' not in str(grada_mm.evaluate(home, folder))
    write_table(home / 'shots.csv', ['path', 'label'], pairs_of(folder)[:3])
    for result in (grada_mm.evaluate(home, folder), grada_mm.evaluate(home / model.name, folder)):
        assert result.trained_on_images == 3 and 'trained on 3 of these' in str(result).splitlines()[0]


def test_a_run_gets_the_scores_that_training_gave_it(run, data):
    result, trained = grada_mm.evaluate(run.path, data['target']), json.loads(run.metrics.read_text())
    for key in ('accuracy', 'mean_class_accuracy', 'scored_images'):
        assert result[key] == pytest.approx(trained[key])
    confidences = [float(row['confidence']) for row in read_csv(run.predictions)]
    assert result.calibration.mean_confidence == pytest.approx(100 * np.mean(confidences), abs=0.1)
    with pytest.raises(GradaError, match='belongs to the results'):
        grada_mm.evaluate(run.path, data['target'], run.metrics)


@pytest.mark.filterwarnings('ignore:::sklearn')
@given(seed=st.integers(0, 10**6), images=st.integers(1, 80), classes=st.integers(2, 6))
def test_scores_equal_independent_references(seed, images, classes):
    random = np.random.default_rng(seed)
    labels = np.r_[0, classes, random.integers(classes + 1, size=images)]
    predictions = np.where(
        random.random(len(labels)) < 0.6, labels % classes, random.integers(classes, size=len(labels))
    )
    confidences = random.integers(1, 17, size=len(labels)) / 16  # with ties, and values on a bin's edge
    card = score(list('abcdef'[:classes]), ['other'], labels, predictions, confidences)

    known, correct = labels < classes, labels == predictions
    truth, answers = labels[known], predictions[known]
    assert card.accuracy == pytest.approx(100 * metrics.accuracy_score(truth, answers))
    assert card.mean_class_accuracy == pytest.approx(100 * metrics.balanced_accuracy_score(truth, answers))
    assert card.confusion_matrix == metrics.confusion_matrix(truth, answers, labels=range(classes)).tolist()
    assert sum(error.images for error in card.confusions) == (~correct).sum()
    for number, scores in enumerate(card.per_class.values()):
        hits, said, were = (correct & (labels == number)).sum(), (predictions == number).sum(), (labels == number).sum()
        assert scores.precision == (pytest.approx(100 * hits / said) if said else None)
        assert scores.recall == (pytest.approx(100 * hits / were) if were else None)
        assert scores.f1 == (pytest.approx(200 * hits / (said + were)) if said + were else None)

    accuracies, means = calibration_curve(correct[known], confidences[known], n_bins=10, pos_label=True)
    assert [part.accuracy for part in card.calibration.bins] == pytest.approx(100 * accuracies)
    counts = [part.images for part in card.calibration.bins]
    assert card.calibration.ece == pytest.approx(100 * np.average(abs(accuracies - means), weights=counts))
    wins = np.sign(confidences[known, None] - confidences[~known]) / 2 + 0.5
    assert card.unknown.auroc == pytest.approx(wins.mean())


def test_coverage_keeps_ties_together():
    curve = coverage_curve(np.array([0.5, 0.9, 0.7, 0.7]), np.array([False, True, True, False]))
    points = [(point.threshold, point.coverage, round(point.accuracy)) for point in curve]
    assert points == [(0.9, 25, 100), (0.7, 75, 67), (0.5, 100, 50)]


@pytest.mark.parametrize(('correct', 'images'), [(0, 5), (35, 35), (81, 263)])
def test_the_accuracy_interval_ends_where_the_score_test_rejects(correct, images):
    z, share = 1.959964, correct / images
    roots = np.roots([1 + z**2 / images, -2 * share - z**2 / images, share**2])
    interval = accuracy_interval(correct, images)
    assert [interval.low, interval.high] == pytest.approx(100 * np.sort(roots), abs=1e-4)


@pytest.mark.parametrize(
    ('images', 'recalls'),
    [([5] * 7, [0.9] * 7), ([1] * 100, [0.5] * 100), ([200] * 9 + [2], [0.99] * 9 + [0.5]), ([300, 300], [0.6, 0.8])],
)
def test_the_mean_class_interval_holds_the_truth(images, recalls):
    rounds = np.random.default_rng(0).binomial(images, recalls, size=(400, len(images)))
    intervals = [mean_class_interval(correct, np.array(images)) for correct in rounds]
    assert np.mean([interval.low <= 100 * np.mean(recalls) <= interval.high for interval in intervals]) >= 0.92
    spread = 100 * (rounds / images).mean(1).std()
    assert np.mean([interval.high - interval.low for interval in intervals]) < 1.5 * 2 * 1.96 * spread


def test_many_classes_cost_no_table_of_images_by_classes(folder, monkeypatch):
    classes, count = [f'class {number}' for number in range(5000)], 2000

    def predictions(paths):
        return ((path, Prediction(np.full(len(classes), 1 / len(classes), np.float32), 1, False)) for path in paths)

    inferencer = SimpleNamespace(classes=classes, predictions=predictions)
    monkeypatch.setattr('grada_mm.apis.evaluate.Inferencer', lambda *_, **__: inferencer)
    pairs = [(folder / '青' / '0.png', label) for label in classes[:count]]
    tracemalloc.start()
    result = grada_mm.evaluate('model', pairs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.scored_images == count and peak < count * len(classes)  # a quarter of such a table
    assert result.confusion_matrix is None and len(result.confusions) == count - 1
    assert len(describe(result).splitlines()) < 50
