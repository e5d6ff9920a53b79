"""Every equation against a loop-by-loop reference in float64, in value and gradient."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from grada_mm.models import losses
from grada_mm.models.heads import CAHead, MLPHead, TwoViewHead

B, C = 6, 4
LABELS = torch.tensor([0, 1, 1, 3, 0, 1])


def draw(*shape, seed=0, scale=2.0):
    return scale * torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def agree(ours, reference, *inputs):
    results = []
    for function, kind in ((ours, torch.float32), (reference, torch.float64)):
        leaves = [item.detach().to(kind).requires_grad_() for item in inputs]
        value = function(*leaves)
        weighted = (value * (1 + torch.arange(value.numel()).view(value.shape) % 3)).sum()
        gradients = torch.autograd.grad(weighted, leaves, materialize_grads=True)
        results.append([value.double(), *(gradient.double() for gradient in gradients)])
    torch.testing.assert_close(results[0], results[1], rtol=2e-3, atol=2e-5)
    assert results[1][0].abs().sum() > 0


def softmax(row, temperature=1.0):
    powers = [torch.exp(value / temperature) for value in row]
    return [power / sum(powers) for power in powers]


def entropy(p):
    return -sum(value * torch.log(value) for value in p)


def margin(row):
    p = sorted(value.item() for value in softmax(row))
    return p[-1] - p[-2]


def kl(p, q):
    return sum(a * torch.log(a / b) for a, b in zip(p, q, strict=True))


def mcc(logits, sample_weights=None):
    count, classes = logits.shape
    p = [softmax(row, 2.5) for row in logits]
    raw = [1 + math.exp(-entropy(row).item()) for row in p]
    w = [count * value / sum(raw) * (sample_weights[i] if sample_weights else 1) for i, value in enumerate(raw)]
    total = 0
    for a in range(classes):
        row = [sum(w[i] * p[i][a] * p[i][b] for i in range(count)) for b in range(classes)]
        total = total + sum(row[b] for b in range(classes) if b != a) / sum(row)
    return total / classes


def linear(layer, rows):
    return [layer.weight.double() @ row + (0 if layer.bias is None else layer.bias.double()) for row in rows]


def block(layers, rows):
    rows = linear(layers[0], rows)
    mean = sum(rows) / len(rows)
    variance = sum((row - mean) ** 2 for row in rows) / len(rows)
    rows = [(row - mean) / (variance + 1e-5).sqrt() * layers[1].weight + layers[1].bias for row in rows]
    return [torch.where(row > 0, row, 0.01 * row) for row in rows]


def category_aggregation(head, z):
    differences = [(z[i] - z[j]).abs() for i in range(B) for j in range(B)]
    edges = linear(head.similarity[3], block(head.similarity, differences))
    s = [[1 / (1 + torch.exp(-edges[i * B + j][0])) for j in range(B)] for i in range(B)]
    degree = [sum(row) + 1 for row in s]
    tilde = [[(s[i][j] + (i == j)) / (degree[i] * degree[j]).sqrt() for j in range(B)] for i in range(B)]
    joined = [torch.cat([z[i], sum(tilde[i][j] * z[j] for j in range(B))]) for i in range(B)]
    logits = linear(head.aggregate[6], block(head.aggregate[3:], block(head.aggregate, joined)))
    return torch.stack(logits), s, tilde


@pytest.fixture
def head():
    torch.manual_seed(0)
    return CAHead(5, C)


def test_ca_head(head):
    agree(head, lambda z: category_aggregation(head, z)[0], draw(B, 5))


def test_ca_head_parameter_gradients(head):
    z, parameters = draw(B, 5), list(head.parameters())
    ours = torch.autograd.grad(head(z).square().sum(), parameters)
    reference = torch.autograd.grad(category_aggregation(head, z.double())[0].square().sum(), parameters)
    torch.testing.assert_close(ours, reference, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize('on', ['logits', 'adjacency'])
def test_edge_loss(head, on):
    def reference(z):
        s = category_aggregation(head, z)[1 if on == 'logits' else 2]
        terms = [s[i][j] if LABELS[i] == LABELS[j] else 1 - s[i][j] for i in range(B) for j in range(B)]
        return -sum(map(torch.log, terms)) / B**2

    agree(lambda z: losses.EdgeLoss(on)(*head.graph(z)[1:], LABELS), reference, draw(B, 5))


def test_student_heads():
    def reference(head, z):
        return (
            torch.stack(linear(head.classify, [row / row.square().sum().sqrt() for row in linear(head.project, z)]))
            / 0.05
        )

    single, both = MLPHead(5, C), TwoViewHead(5, C, {'type': 'MLPHead'})
    agree(single, lambda z: reference(single, z), draw(B, 5))
    agree(both, lambda z: reference(both.source, z) + reference(both.target, z), draw(B, 5))


@given(st.integers(1, 7), st.integers(2, 5), st.integers(0, 99))
def test_mcc(count, classes, seed):
    agree(losses.MCCLoss(), mcc, draw(count, classes, seed=seed))


def test_entropy_and_its_reversal():
    def reference(logits):
        return sum(entropy(softmax(row)) for row in logits) / B

    agree(lambda logits: losses.entropy(logits).mean(), reference, draw(B, C))
    x = draw(B, C).requires_grad_()
    losses.reverse_gradient(x).sum().backward()
    assert torch.equal(losses.reverse_gradient(x), x) and (x.grad == -1).all()


@pytest.mark.parametrize(
    ('alpha', 'sdwr', 'hard'), [(0.1, True, None), (0, True, None), (0.1, False, None), (0, True, 0.9)]
)
def test_distilling(alpha, sdwr, hard):
    def reference(logits, guide):
        total = 0
        for row, guiding in zip(logits, guide.detach(), strict=True):
            p, q = softmax(guiding), softmax(row)
            if hard:
                total = total - (max(p) >= hard) * torch.log(q[guiding.argmax()])
            else:
                cross = -sum((p[c] + alpha / C) / (1 + alpha) * torch.log(q[c]) for c in range(C))
                total = total + cross * (margin(guiding) if sdwr else 1)
        return total / B

    agree(losses.DistillingLoss(alpha, sdwr, hard), reference, draw(B, C), draw(B, C, seed=1, scale=4))


@pytest.mark.parametrize(('cap', 'ramp_up'), [(None, False), (0.3, False), (0.9, False), (None, True)])
def test_refining(cap, ramp_up):
    def reference(weak, strong):
        w1, w2 = list(map(margin, weak)), list(map(margin, strong))
        wcc = mcc(weak, w1)
        dynamic = math.exp(-3 * wcc.item()) if cap is None else min(max(1 - wcc.item(), 0), cap)
        bridge = 0
        for i in range(B):
            distance = sum((a - b) ** 2 for a, b in zip(softmax(weak[i]), softmax(strong[i]), strict=True))
            bridge = bridge + (math.exp(-5 * 0.7**2) if ramp_up else w1[i] * w2[i]) * distance / B
        return torch.stack([wcc, dynamic * mcc(strong, w2), bridge])

    loss = losses.RefiningLoss(linear_cap=cap, ramp_up=ramp_up)
    agree(
        lambda weak, strong: torch.stack(list(loss(weak, strong, 0.3).values())),
        reference,
        draw(B, C),
        draw(B, C, seed=1),
    )


def kd(student, teacher):
    return 16 * sum(kl(softmax(t, 4), softmax(s, 4)) for s, t in zip(student, teacher, strict=True)) / B


def dkd(student, teacher):
    total = 0
    for s, t, label in zip(student, teacher, LABELS, strict=True):
        p, q = softmax(t, 4), softmax(s, 4)
        rest = [[value / (1 - full[label]) for c, value in enumerate(full) if c != label] for full in (p, q)]
        total = total + kl([p[label], 1 - p[label]], [q[label], 1 - q[label]]) + 0.5 * kl(*rest)
    return 16 * total / B


def dist(student, teacher):
    def distance(first, second):
        pairs = zip(first, second, strict=True)
        return 1 - sum(torch.corrcoef(torch.stack([torch.stack(a), torch.stack(b)]))[0, 1] for a, b in pairs) / len(
            first
        )

    q, p = list(map(softmax, student)), list(map(softmax, teacher))
    return 2 * distance(q, p) + 2 * distance(list(zip(*q, strict=True)), list(zip(*p, strict=True)))


@pytest.mark.parametrize(
    ('loss', 'reference'), [(losses.KDLoss(), kd), (losses.DKDLoss(), dkd), (losses.DISTLoss(), dist)]
)
def test_distillation(loss, reference):
    agree(lambda student, teacher: loss(student, teacher, LABELS), reference, draw(B, C), draw(B, C, seed=1))


EVERY_LOSS = {
    'mcc': lambda a, b: losses.MCCLoss()(a),
    'edge': lambda a, b: losses.EdgeLoss()(a[:C], b[:C], LABELS[:C]),
    'edge on adjacency': lambda a, b: losses.EdgeLoss('adjacency')(b[:C], a[:C].sigmoid(), LABELS[:C]),
    'entropy': lambda a, b: losses.entropy(a).mean(),
    'distilling': losses.DistillingLoss(),
    'hard distilling': losses.DistillingLoss(hard_threshold=0.9),
    'refining': lambda a, b: sum(losses.RefiningLoss()(a, b, 0.5).values()),
    'kd': lambda a, b: losses.KDLoss()(a, b, LABELS),
    'dkd': lambda a, b: losses.DKDLoss()(a, b, LABELS),
    'dist': lambda a, b: losses.DISTLoss()(a, b, LABELS),
}


@pytest.mark.parametrize('name', EVERY_LOSS)
@pytest.mark.parametrize('scale', [0, 40, 100, 1e4])
def test_finite_under_bf16_when_saturated_and_with_absent_classes(name, scale):
    first = (scale * (2 * torch.eye(C)[LABELS] - 1)).bfloat16().requires_grad_()  # class 2 never occurs
    with torch.autocast('cpu', torch.bfloat16):
        value = EVERY_LOSS[name](first, first.detach().roll(1, 1))
    value.backward()
    assert value.isfinite() and first.grad.isfinite().all()
