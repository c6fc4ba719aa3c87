"""What PyTorch's own optimizers promise, and what real training loops rely on."""

import copy

import pytest

import nnopt
from tests.engine.test_edited_weights import KEEPERS
from tests.interop.test_to_torch import Anchored, Noisy, through_a_file
from tests.public import RULES

pytestmark = pytest.mark.peer
torch = None  # imported by a fixture, since the default tests run without it
RATES = {"Adadelta": 3.0, "Prodigy": 1.0}
EVERY = [cls(RATES.get(name, 0.02)) for name, cls in RULES.items()]
EVERY += [Noisy(), nnopt.Partition({"matrix": nnopt.Muon(), "*": nnopt.ScheduleFreeAdamW(0.02)})]
EVALUATING = [nnopt.SAM(0.1), nnopt.Polyak(), nnopt.Newton()]


@pytest.fixture(autouse=True)
def _import():
    global torch
    import torch


def weight(*values, dtype="float64"):
    return torch.nn.Parameter(torch.tensor(values, dtype=getattr(torch, dtype)))


def named(dtype="float64"):
    matrix = weight([1, -2, 0.5], [0.25, 1.5, -1], dtype=dtype)
    return {
        "bias": weight(1, -1, dtype=dtype),
        "layer": matrix,
        "head.weight": weight([1, 2], dtype=dtype),
    }


def bowl(params):
    return sum(((p.double() - 0.125) ** 2).sum() for p in params) / 2


def descend(optimizer, steps, loss=bowl):
    params = [p for group in optimizer.param_groups for p in group["params"]]

    def closure():
        optimizer.zero_grad()
        (value := loss(params)).backward()
        return value

    for _ in range(steps):
        optimizer.step(closure)
    return torch.cat([p.detach().ravel() for p in params]).double()


def assert_same(a, b, tolerance=0):
    torch.testing.assert_close(a, b, rtol=0, atol=tolerance)


def assert_same_checkpoint(a, b):
    assert_same(a["state"], b["state"])
    assert repr([sorted(g.items()) for g in a["param_groups"]]) == repr(
        [sorted(g.items()) for g in b["param_groups"]]
    )


@pytest.mark.parametrize("rule", EVERY, ids=repr)
def test_every_rule_keeps_pytorchs_contract(rule):
    start = descend(optimizer := nnopt.to_torch(rule, params := named()), 0)

    # With no gradients, a step only calls the closure, with autograd on, and returns its result.
    assert optimizer.step(lambda: float(torch.is_grad_enabled())) == 1 and not optimizer.state
    assert "lr" in repr(optimizer)

    # It descends, leaves the gradients alone, and takes a tensor as its learning rate.
    for group in optimizer.param_groups:
        group["lr"] = torch.tensor(group["lr"], dtype=torch.float64)
    before = descend(optimizer, 29)
    assert bowl([descend(optimizer, 1)]) < 0.99 * bowl([start])
    grads = [p.grad.ravel() for group in optimizer.param_groups for p in group["params"]]
    assert_same(torch.cat(grads), before - 0.125)

    # A checkpoint and a deep copy go on exactly, also with a plain number as the step count.
    saved = through_a_file(optimizer.state_dict())
    for entry in saved["state"].values():
        entry["step"] = float(entry["step"])
    kept, resumed = copy.deepcopy(saved), nnopt.to_torch(rule, copy.deepcopy(params))
    resumed.load_state_dict(saved)
    twin, expected = copy.deepcopy(optimizer), descend(optimizer, 3)
    assert_same(descend(twin, 3), expected)
    assert_same(descend(resumed, 3), expected)
    assert_same_checkpoint(resumed.state_dict(), optimizer.state_dict())
    assert_same_checkpoint(saved, kept)
    assert vars(twin).keys() >= {name for name in vars(optimizer) if name[0] != "_"}

    if rule.name != "Noisy":
        # `maximize` on the negated loss takes the same steps.
        climbing = nnopt.to_torch(rule.replace(weight_decay=0), named())
        for group in climbing.param_groups:
            group["maximize"] = True
        still = nnopt.to_torch(rule.replace(weight_decay=0), named())
        assert_same(descend(still, 3, lambda params: 0 * bowl(params)), start, 1e-12)
        expected = descend(nnopt.to_torch(rule.replace(weight_decay=0), named()), 3)
        assert_same(descend(climbing, 3, lambda params: -bowl(params)), expected, 1e-12)

    # Half precision keeps its type, and resumes exactly.
    half = nnopt.to_torch(rule, params := named("bfloat16"))
    descend(half, 3)
    half.eval()
    resumed = nnopt.to_torch(rule, copy.deepcopy(params))
    resumed.load_state_dict(through_a_file(half.state_dict()))
    for one in (half, resumed):
        one.train()
    assert_same(descend(resumed, 3), descend(half, 3))
    assert params["bias"].dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("rule", "name", "options"),
    [
        (nnopt.SGD(0.1), "SGD", {"momentum": 0.9}),
        (nnopt.SGD(0.1), "SGD", {"momentum": 0.9, "nesterov": True}),
        (nnopt.SGD(0.1), "SGD", {"momentum": 0.9, "dampening": 0.5, "foreach": True}),
        (nnopt.Momentum(0.1), "SGD", {"momentum": 0.9, "nesterov": True}),
        (nnopt.Nesterov(0.1), "SGD", {"momentum": 0.9, "nesterov": False}),
        (nnopt.Adam(0.1), "Adam", {"amsgrad": True, "betas": (0.5, 0.5)}),
        (nnopt.AdamW(0.1), "AdamW", {"amsgrad": True, "betas": (0.5, 0.5)}),
        (nnopt.AMSGrad(0.1), "Adam", {"amsgrad": False, "betas": (0.5, 0.5)}),
        (nnopt.Adam(0.1), "Adam", {"decoupled_weight_decay": True, "weight_decay": 0.5}),
        (nnopt.AdamW(0.1), "Adam", {"decoupled_weight_decay": False, "weight_decay": 0.5}),
    ],
    ids=str,
)
def test_a_groups_options_are_obeyed_and_travel_in_the_checkpoint(rule, name, options):
    def groups(**first):
        return [{"params": [p], "name": "mine", **first}, {"params": [q]}]

    p, q = weight(1, -2), weight(3)
    usual = {"momentum": 0.9} if "momentum" in rule.settings else {}
    usual |= {"nesterov": True} if rule.name == "Nesterov" else {}
    usual |= {"amsgrad": True} if rule.name == "AMSGrad" else {}
    kind = getattr(torch.optim, "AdamW" if rule.name == "AdamW" else name)
    theirs = kind(groups(**options), 0.1, **usual)
    for group in theirs.param_groups[:1]:
        group.update(options)
    expected = descend(theirs, 16)

    p, q = weight(1, -2), weight(3)
    descend(first := nnopt.to_torch(rule, groups(**options)), 8)
    (second := nnopt.to_torch(rule, groups())).load_state_dict(through_a_file(first.state_dict()))
    assert_same(descend(second, 8), expected, 1e-12)


def test_options_that_are_set_between_steps_count():
    def stepped(optimizer):
        descend(optimizer, 2)
        optimizer.param_groups[0]["momentum"] = 0.9
        return descend(optimizer, 3)

    expected = stepped(torch.optim.SGD([weight(1)], 0.1))
    assert_same(stepped(nnopt.to_torch(nnopt.SGD(0.1), [weight(1)])), expected, 1e-12)
    adam = nnopt.to_torch(nnopt.Adam(0.1), [weight(1)])
    adam.param_groups[0]["beta1"] = 0.5
    assert_same(
        descend(adam, 3), descend(torch.optim.Adam([weight(1)], 0.1, (0.5, 0.999)), 3), 1e-12
    )
    summing = [{"params": [weight(1.125)], "initial_accumulator_value": 3}]
    assert descend(nnopt.to_torch(nnopt.Adagrad(1), summing), 1) == pytest.approx(0.625)


@pytest.mark.parametrize(
    ("rule", "key", "value"),
    [
        (nnopt.Adagrad(), "lr_decay", 0.1),
        (nnopt.Muon(), "adjust_lr_fn", "match_rms_adamw"),
        (nnopt.Muon(), "nesterov", False),
        (nnopt.Adam(), "momentum", 0.9),
        (nnopt.Adam(), "capturable", True),
        (nnopt.Adam(), "differentiable", True),
        (nnopt.Adam(), "clip_norm", 1),
        (nnopt.SGD(), "betas", (0.9, 0.99)),
        (nnopt.Lion(), "amsgrad", True),
        (nnopt.LAMB(), "decoupled_weight_decay", True),
        (nnopt.Prodigy(), "growth_rate", 1.02),
        (nnopt.Partition({"*": nnopt.Lion()}), "eps", 1e-8),
    ],
    ids=str,
)
def test_an_option_that_cant_be_obeyed_is_refused_by_name(rule, key, value):
    optimizer = nnopt.to_torch(rule, named())
    with pytest.raises(nnopt.Error, match=key):
        optimizer.add_param_group({"params": [weight(1)], "part": "*", key: value})
    optimizer.param_groups[0][key] = value
    with pytest.raises(nnopt.Error, match=key):
        descend(optimizer, 1)


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        (nnopt.Nesterov(0.1, momentum=0), {}),
        (nnopt.Adam(0.1), {"maximize": True, "rescale_grad": 0.5, "weight_decay": 1}),
        (nnopt.Adam(0.1), {"eps_at": "inside"}),
        (nnopt.SGD(0.1, decay="unscaled", weight_decay=0.1), {"momentum": 0.5}),
    ],
    ids=str,
)
def test_it_loads_its_own_checkpoint_where_pytorch_would_not(rule, options):
    descend(first := nnopt.to_torch(rule, [{"params": [p := weight(1)], **options}]), 2)
    (second := nnopt.to_torch(rule, [copy.deepcopy(p)])).load_state_dict(first.state_dict())
    assert_same(descend(second, 3), descend(first, 3))


def test_a_schedule_in_fractions_of_the_run_is_refused_at_once():
    cosine = nnopt.schedules.Cosine(1, per="run")
    late = nnopt.schedules.Sequence([nnopt.schedules.Warmup(5), cosine], [5])
    for rule in (nnopt.SGD(schedule=late), nnopt.Partition({"*": nnopt.SGD(schedule=cosine)})):
        with pytest.raises(nnopt.Error, match=r"for_run\(steps\)"):
            nnopt.to_torch(rule, named())


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
@pytest.mark.parametrize("rule", KEEPERS, ids=repr)
def test_clamped_and_loaded_weights_are_the_truth(rule, dtype):
    optimizer = nnopt.to_torch(rule, {"w": (p := weight(0, dtype=dtype))})
    for _ in range(100):
        descend(optimizer, 1, lambda params: params[0].sum())
        p.data.clamp_(-0.05, 0.05)
    optimizer.eval()
    assert -0.06 <= p.item() <= -0.04
    for value in (5, -7):  # first in place of the solution, and then between two steps
        p.data.fill_(value)
        optimizer.train()
        assert descend(optimizer, 6, lambda params: 0 * params[0].sum()) == pytest.approx(value)
    optimizer.eval()
    assert p.item() == pytest.approx(-7)


@pytest.mark.parametrize("rule", EVALUATING, ids=repr)
def test_batch_norms_statistics_move_once(rule):
    norm, X = torch.nn.BatchNorm1d(1).double(), torch.tensor([[1.0], [3.0]]).double()
    descend(nnopt.to_torch(rule, norm.parameters()), 1, lambda _: (norm(X) - X).square().mean())
    assert (norm.running_mean.item(), norm.num_batches_tracked) == (pytest.approx(0.2), 1)
    assert norm.running_var.item() == pytest.approx(0.9 + 0.1 * 2)


@pytest.mark.parametrize("to_none", [True, False])
@pytest.mark.parametrize("rule", EVALUATING, ids=repr)
def test_accumulation_is_right_inside_the_closure_and_refused_outside_it(rule, to_none):
    optimizer = nnopt.to_torch(rule, [p := weight(1, 2)])

    def half():
        (loss := bowl([p]) / 2).backward()
        return loss

    half()
    with pytest.raises(nnopt.Error, match="all the micro-batches"):
        optimizer.step(half)
    assert p.tolist() == [1, 2]
    optimizer.step(lambda: optimizer.zero_grad(to_none) or half() + half())
    assert_same(p.detach(), descend(nnopt.to_torch(rule, [weight(1, 2)]), 1), 1e-9)


def test_sam_under_a_grad_scaler():
    optimizer = nnopt.to_torch(nnopt.SAM(0.1), [p := weight(1.125, dtype="float32")])
    scaler, skipped = torch.amp.GradScaler("cpu", 2.0**127), 0

    def closure():
        optimizer.zero_grad()
        loss = 1.95 * (p - 0.125).square().sum() / 2  # at first only the second gradient overflows
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        scaler.update()
        return loss

    while p.item() == 1.125:
        try:
            optimizer.step(closure)
        except nnopt.NonFiniteError:
            skipped += 1
    assert skipped and p.item() == pytest.approx(1.125 - 0.1 * 1.95 * 1.05)
    scaler.scale(bowl([p])).backward()
    with pytest.raises(nnopt.Error, match=r"optimizer\.step\(closure\)"):
        scaler.step(optimizer, closure)
    optimizer.step(closure)


@pytest.mark.parametrize("given", [{}, {"d_coef": 2.0}, {"safeguard_warmup": True}], ids=str)
def test_prodigy_follows_prodigyopt_through_a_warmup_and_a_thaw(given):
    from prodigyopt import Prodigy

    def path(make):
        optimizer = make(
            [{"params": [weight(1, 2)], "weight_decay": 0.1}, {"params": [weight(-1)]}]
        )
        factors = [lambda n: min(n / 5, 1), lambda n: float(n >= 20)]
        scheduler, found = torch.optim.lr_scheduler.LambdaLR(optimizer, factors), []
        for _ in range(50):
            found.append(descend(optimizer, 1))
            scheduler.step()
        return torch.stack(found)

    expected = path(lambda groups: Prodigy(groups, **given))
    assert abs(expected[-1, 2] + 1) > 0.1
    assert_same(path(lambda groups: nnopt.to_torch(nnopt.Prodigy(**given), groups)), expected, 1e-8)


def test_a_joint_rule_has_one_set_of_scalars_over_groups_with_their_own_rates():
    class ByElement(nnopt.Prodigy):
        """The paper's lines, with a vector of learning rates."""

        def update(self, x, g, m, v, s, x0, r, d, t):
            lr = x * 0 + [1, 1, 0.5]
            m, v = 0.9 * m + 0.1 * d * g, 0.999 * v + 0.001 * d**2 * g**2
            r = 0.999**0.5 * r + d**2 * (lr * g) @ (x0 - x)
            s = 0.999**0.5 * s + lr * d**2 * g
            new = max(d, r / abs(s).sum())
            return x - lr * d * m / (v**0.5 + new * 1e-8), m, v, s, x0, r, new

    def grouped(rule, **second):
        return nnopt.to_torch(
            rule, [{"params": [weight(1, 2)]}, {"params": [weight(-1)], **second}]
        )

    optimizer = grouped(nnopt.Prodigy(), lr=0.5)
    assert_same(descend(optimizer, 40), descend(grouped(ByElement()), 40), 1e-9)
    assert len({entry["d"] for entry in optimizer.state.values()}) == 1
    for key, value in {"beta2": 0.9, "d0": 1e-3, "d_coef": 2.0}.items():
        with pytest.raises(nnopt.Error, match=f"can't differ in {key}\\."):
            descend(grouped(nnopt.Prodigy(), **{key: value}), 9)
    # A learning rate that multiplies only the step stays each group's own.
    moved = descend(grouped(Anchored(0.01), lr=0.02), 1) - torch.tensor([1, 2, -1])
    usual = descend(grouped(Anchored(0.01)), 1) - torch.tensor([1, 2, -1])
    assert_same(moved, usual * torch.tensor([1, 1, 2]), 1e-12)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("rule", [nnopt.AdamW(1e-4), nnopt.SAM(1e-4), nnopt.Muon(1e-4)], ids=repr)
def test_half_precision_keeps_small_steps(rule, dtype):
    def end(dtype):
        optimizer = nnopt.to_torch(rule, [weight(1, dtype=dtype)])
        return descend(optimizer, 100, lambda params: params[0].sum())

    expected = end("float32").to(getattr(torch, dtype))
    assert expected < 0.995 and end(dtype) == expected


def test_an_edit_of_a_half_precision_weight_replaces_its_master_copy():
    optimizer = nnopt.to_torch(nnopt.SGD(0.001), [p := weight(1, 1, dtype="bfloat16")])
    descend(optimizer, 50, lambda params: params[0].sum())
    p.data[0] = 0
    found = descend(optimizer, 50, lambda params: params[0].sum())
    assert_same(found, torch.tensor([-0.05, 0.9]).bfloat16().double())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("rule", [nnopt.AdamW(0.1), nnopt.SAM(0.1)], ids=repr)
def test_a_step_inside_torch_compile(rule):
    def trained(compiled):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2)).double()
        optimizer, forward = nnopt.to_torch(rule, model), compiled(lambda X: model(X))

        def closure():
            optimizer.zero_grad()
            (loss := (forward(torch.eye(3, 2).double()) - 1).pow(4).sum()).backward()
            return loss

        for step in (
            compiled(lambda: optimizer.step(closure)),
            lambda: compiled(optimizer.step)(closure),
        ):
            step()
            step()
        return model.state_dict()

    assert_same(trained(lambda f: torch.compile(f, backend="eager")), trained(lambda f: f), 1e-12)
