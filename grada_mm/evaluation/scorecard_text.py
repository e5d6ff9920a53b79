"""A scorecard as plain text, for a terminal."""

from grada_mm.errors import abridged
from grada_mm.evaluation.scorecard import ClassScores, Scorecard, UnknownScores

MOST_CLASSES, MOST_CONFUSIONS = 20, 5


def describe(card: Scorecard) -> str:
    sections = [_headline(card), _unknown(card.unknown), _classes(card), _confusions(card), _coverage(card)]
    return '\n\n'.join('\n'.join(lines) for lines in sections if lines)


def _headline(card: Scorecard) -> list[str]:
    which = ' of known classes' if card.unknown else ''
    return [
        f'Accuracy             {card.accuracy:6.2f}%  ({card.accuracy_interval}; {card.scored_images:,} images{which})',
        f'Mean class accuracy  {card.mean_class_accuracy:6.2f}%  ({card.mean_class_accuracy_interval})',
        f'Mean confidence      {card.calibration.mean_confidence:6.2f}%  '
        f'(expected calibration error {card.calibration.ece:.1f} points)',
    ]


def _unknown(unknown: UnknownScores | None) -> list[str]:
    if not unknown:
        return []
    labels = abridged([f'{label!r} ({count:,})' for label, count in unknown.labels.items()])
    return [
        f'Images of classes that the model does not know: {unknown.images:,}, labelled {labels}.',
        f'With them as errors, accuracy is {unknown.overall_accuracy:.2f}%.',
        f'Their mean confidence is {unknown.mean_confidence:.2f}%; '
        f'confidence tells known from unknown with AUROC {unknown.auroc:.3f}.',
    ]


def _classes(card: Scorecard) -> list[str]:
    """The name comes last, so that neither its length nor its script shifts the columns."""
    rows = [(name, scores) for name, scores in card.per_class.items() if scores.f1 is not None]
    lines = ['Precision  Recall      F1   Images  Class']
    if len(rows) > MOST_CLASSES:
        lines.insert(0, f'The {MOST_CLASSES} classes with the lowest F1, of {len(rows):,}:')
        rows = sorted(rows, key=lambda row: (not row[1].support, row[1].f1))[:MOST_CLASSES]
    return lines + [_class_row(name, scores) for name, scores in rows]


def _class_row(name: str, scores: ClassScores) -> str:
    shares = (scores.precision, scores.recall, scores.f1)
    precision, recall, f1 = ('-' if share is None else f'{share:.1f}' for share in shares)
    return f'{precision:>9}{recall:>8}{f1:>8}{scores.support:>9,}  {name if name.isprintable() else repr(name)}'


def _confusions(card: Scorecard) -> list[str]:
    commonest = card.confusions[:MOST_CONFUSIONS]
    rows = [f'{error.images:>9,}  {error.label!r} taken for {error.predicted!r}' for error in commonest]
    return ['   Images  Commonest errors', *rows] if rows else []


def _coverage(card: Scorecard) -> list[str]:
    rows = [f'{point.coverage:>9.1f}{point.accuracy:>10.1f}  {point.threshold:.6f}' for point in card.coverage]
    return [' Coverage  Accuracy  Confidence of at least', *rows]
