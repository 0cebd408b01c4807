from copy import deepcopy

import pytest
import timm
import torch
from sklearn.utils.class_weight import compute_sample_weight
from torch.nn import functional
from torch.nn.utils import parameters_to_vector

from adaptation.augment.augmentations import Augmentations, MixUp, RandAugment
from adaptation.augment.views import ViewCache
from adaptation.methods.ft import fine_tune
from adaptation.methods.lp import probe, probe_views
from adaptation.methods.wise import interpolate
from adaptation.models.network import Classifier, new_head
from adaptation.seeding import generator
from adaptation.settings import Training, Vat
from adaptation.training.loop import Diverged, Examples
from adaptation.training.vat import divergence, perturbation
from tests.support import Tape, load_encoder, pictures

IMAGES = Examples(pictures(33), torch.arange(33) % 3, 3)
SETTINGS = Training(epochs=4, batch_size=12, lr=0.05)


@pytest.fixture
def model(data, device):
    encoder = load_encoder("test_resnet", data / "test_resnet.safetensors")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield Classifier(encoder, new_head(encoder.backbone.features, 3, seed=0)).to(device)


def same(first, second):
    pairs = zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    return all(one.equal(other) for one, other in pairs)


def view_cache(model, folder, views, epochs=4):
    folder.mkdir(exist_ok=True)
    frozen = model.encoder.frozen()
    return ViewCache(
        frozen, IMAGES, RandAugment(), views=views, epochs=epochs, seed=0, folder=folder
    )


def test_cached_probe_equals_a_plain_probe_through_the_backbone(model, device):
    plain = deepcopy(model).eval()
    optimizer = torch.optim.SGD(plain.head.parameters(), 0.05, momentum=0.9, nesterov=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 4 * 3)
    for epoch in range(4):
        for rows in torch.from_numpy(generator(0, "lp", epoch).permutation(33)).split(12):
            optimizer.zero_grad()
            logits = plain(IMAGES.inputs[rows].to(device))
            functional.cross_entropy(logits, IMAGES.labels[rows].to(device)).backward()
            optimizer.step()
            schedule.step()

    before = model.head.weight.clone()
    features = model.encoder.frozen().extract(IMAGES.inputs)
    probe(model.head, Examples(features, IMAGES.labels, 3), SETTINGS, seed=0)
    assert (model.head.weight - before).abs().max() > 1e-2
    assert torch.allclose(model.head.weight, plain.head.weight, atol=1e-4)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_fine_tuning_equals_a_plain_loop_over_timms_own_model(model, device, optimizer):
    body = timm.create_model("test_resnet", num_classes=0)
    body.load_state_dict(model.encoder.body.state_dict())
    plain = torch.nn.Sequential(body, deepcopy(model.head)).to(device).eval()
    before = parameters_to_vector(plain.parameters())
    if optimizer == "sgd":
        steps = torch.optim.SGD(plain.parameters(), 1e-4, 0.9, weight_decay=0.1, nesterov=True)
    else:
        steps = torch.optim.AdamW(plain.parameters(), 1e-4, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(steps, 3)
    pixels = (IMAGES.inputs.to(device) - model.encoder.mean) / model.encoder.std
    for rows in torch.from_numpy(generator(0, "ft", 0).permutation(33)).split(12):
        steps.zero_grad()
        functional.cross_entropy(plain(pixels[rows]), IMAGES.labels[rows].to(device)).backward()
        steps.step()
        schedule.step()

    settings = Training(epochs=1, batch_size=12, lr=1e-4, optimizer=optimizer, weight_decay=0.1)
    fine_tune(model, IMAGES, settings, seed=0, batchnorm="frozen")
    ours, theirs = (torch.cat([p.flatten() for p in m.parameters()]) for m in (model, plain))
    assert (ours - theirs).norm() < 0.01 * (theirs - before).norm()


def test_probe_leaves_every_backbone_parameter_and_buffer_unchanged(model, tmp_path):
    views = view_cache(model.train(), tmp_path, views=2)
    before = deepcopy(model.encoder), deepcopy(views.encoder)
    probe_views(model.head, views, SETTINGS)
    assert same(model.encoder, before[0])
    assert same(views.encoder, before[1])


def test_a_view_depends_on_its_index_alone_and_all_keeps_none(model, tmp_path):
    rows = generator("rows").permutation(33)
    cycled, fresh = view_cache(model, tmp_path / "two", 2), view_cache(model, tmp_path / "all", 4)
    seen = [cycled.batch(epoch, rows)[0] for epoch in range(4)]
    assert seen[0].equal(seen[2])
    assert not seen[0].equal(seen[1])
    assert fresh.batch(1, rows)[0].equal(seen[3])
    assert not any((tmp_path / "all").iterdir())


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_frozen_encoder_gives_the_features_of_the_original(data, precision, device):
    weights = data / "test_resnet.safetensors"
    plain, fast = (
        load_encoder("test_resnet", weights, 48, p).to(device) for p in ("fp32", precision)
    )
    plain.train()(IMAGES.inputs.to(device))  # Moves the statistics that are to be folded.
    fast.load_state_dict(plain.state_dict())
    expected = plain.eval()(IMAGES.inputs.to(device))
    error = (fast.frozen().extract(IMAGES.inputs) - expected).norm() / expected.norm()
    assert error < (2e-3 if precision == "fp32" else 2e-2)


def test_a_lone_last_image_trains_with_mixup_and_batchnorm(model):
    settings = Training(epochs=1, batch_size=32, lr=0.01)
    history = fine_tune(model, IMAGES, settings, seed=0, batchnorm="train", augmentation=MixUp())
    assert 0 < history[0]["loss"] < 5


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize("mode", ["train", "frozen"])
def test_batchnorm_statistics_move_only_in_train_mode(model, mode, optimizer):
    norm, before = model.encoder.body.bn1, deepcopy(model.encoder.body.bn1)
    settings = Training(epochs=3, batch_size=33, lr=1e-3, optimizer=optimizer)
    history = fine_tune(model, IMAGES, settings, seed=0, batchnorm=mode)
    assert norm.running_mean.equal(before.running_mean) == (mode == "frozen")
    assert not norm.weight.equal(before.weight)
    assert history[-1]["loss"] < history[0]["loss"]


def assert_resumes_across(model, optimizer, device):
    """In both directions, to the weights of a run that stayed where it began."""
    settings = Training(epochs=3, batch_size=12, lr=1e-4, optimizer=optimizer)
    start = flat_weights(model)

    def change(place, tape):
        moved = deepcopy(model).to(place)
        fine_tune(moved, IMAGES, settings, seed=1, batchnorm="frozen", checkpoint=tape)
        return flat_weights(moved) - start

    for first, second in (("cpu", device), (device, "cpu")):
        unbroken = change(first, tape := Tape())
        assert (change(second, Tape(tape.saved[0])) - unbroken).norm() < 0.01 * unbroken.norm()


def flat_weights(model):
    return torch.cat([tensor.detach().cpu().flatten() for tensor in model.parameters()])


@pytest.mark.parametrize("batch", range(5))
def test_fine_tuning_resumed_after_any_batch_equals_unbroken_and_repeats_none(model, batch):
    model, tape = model.cpu(), Tape()
    model.encoder.body.drop_rate = 0.2  # Dropout draws from torch, and augmentations from NumPy.
    resumed, settings = (
        deepcopy(model),
        Training(epochs=2, batch_size=len(IMAGES) // 3 + 1, lr=1e-2),
    )
    options = {"seed": 1, "batchnorm": "train", "augmentation": RandAugment()}
    history = fine_tune(model, IMAGES, settings, checkpoint=tape, **options)
    later = Tape(tape.saved[batch])
    assert fine_tune(resumed, IMAGES, settings, checkpoint=later, **options) == history
    assert same(model, resumed)
    assert len(later.saved) == 4 - batch


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_a_checkpoint_moves_between_a_cpu_and_the_device(model, device, optimizer):
    assert_resumes_across(model, optimizer, device)


def test_a_huge_learning_rate_diverges(model):
    with pytest.raises(Diverged):
        fine_tune(model, IMAGES, SETTINGS.at(1e12), seed=0, batchnorm="frozen")


def test_vat_raises_the_divergence_more_than_a_random_step_of_equal_norm(device):
    torch.manual_seed(0)
    head, features = new_head(64, 5, 0).to(device), torch.randn(200, 64, device=device)
    step = perturbation(head, features, radius=0.5, iterations=1)
    random = 0.5 * functional.normalize(torch.randn_like(features), dim=1)
    assert torch.allclose(step.norm(dim=1), random.norm(dim=1))
    assert divergence(head, features, step) > 5 * divergence(head, features, random)


def test_vat_converges_on_the_top_eigenvector_of_autograds_hessian():
    torch.manual_seed(0)
    head, features = new_head(6, 4, 0), 3 * torch.randn(1, 6)
    hessian = torch.autograd.functional.hessian(
        lambda step: divergence(head, features, step), torch.zeros(6)
    )
    top = torch.linalg.eigh(hessian).eigenvectors[:, -1]
    assert abs(perturbation(head, features, 1, iterations=200)[0] @ top) > 0.999


def test_vat_gives_a_zero_step_for_a_zero_gradient():
    head = new_head(8, 3, 0).requires_grad_(False)
    head.weight.zero_()
    assert not perturbation(head, torch.ones(4, 8), radius=1, iterations=2).any()


def test_vat_smooths_the_probe():
    torch.manual_seed(0)
    examples = Examples(torch.randn(60, 16), torch.arange(60) % 3, 3)
    plain, smooth = new_head(16, 3, 0), new_head(16, 3, 0)
    probe(plain, examples, SETTINGS.at(0.3), seed=0)
    probe(smooth, examples, SETTINGS.at(0.3), seed=0, vat=Vat(radius=0.3))
    assert smooth.weight.norm() < plain.weight.norm()


def test_interpolation_runs_from_one_model_to_the_other_with_batchnorm_statistics(model):
    tuned = deepcopy(model)
    fine_tune(tuned, IMAGES, SETTINGS, seed=0, batchnorm="train")
    for weight in (0, 0.25, 1):
        interpolate(blend := deepcopy(model), tuned, weight)
        for name in ("head.weight", "encoder.body.bn1.running_var"):
            start, end = model.state_dict()[name], tuned.state_dict()[name]
            expected = (1 - weight) * start + weight * end
            assert torch.allclose(blend.state_dict()[name], expected, atol=1e-6)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("name", Augmentations.model_fields)
def test_fine_tuning_waits_for_the_gpu_once_an_epoch(data, name):
    encoder = load_encoder("test_resnet", data / "test_resnet.safetensors")
    model = Classifier(encoder, new_head(encoder.backbone.features, 3, seed=0)).cuda()
    images, augmentation = IMAGES.resident(encoder.device), getattr(Augmentations(), name)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with pytest.warns(UserWarning, match="called a synchronizing") as warned:
            fine_tune(model, images, SETTINGS, seed=0, augmentation=augmentation)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    waits = [(each.filename, each.lineno) for each in warned if "called a" in str(each.message)]
    assert len(waits) == SETTINGS.epochs, waits


@pytest.mark.parametrize("stage", ["probe", "views", "fine-tuning"])
def test_balanced_class_weights_give_scikit_learns_weighted_loss(model, device, tmp_path, stage):
    labels = (torch.arange(33) < 4) * 2  # Class 1 has no image.
    images, frozen = Examples(IMAGES.inputs, labels, 3), model.encoder.frozen()
    features = frozen.extract(images.inputs)
    chances = model.head(features).softmax(dim=1).detach().cpu().double()
    weights = compute_sample_weight("balanced", labels)
    expected = -(weights * chances[range(33), labels].log().numpy()).mean()

    settings = Training(epochs=1, batch_size=12, lr=1e-12, class_weights="balanced")
    if stage == "probe":
        history = probe(model.head, Examples(features, labels, 3), settings, seed=0)
    elif stage == "views":
        unchanged = RandAugment(operations=["identity"])
        views = ViewCache(frozen, images, unchanged, views=1, epochs=1, seed=0, folder=tmp_path)
        history = probe_views(model.head, views, settings)
    else:
        history = fine_tune(model, images, settings, seed=0, batchnorm="frozen")
    assert history[0]["loss"] == pytest.approx(expected, rel=1e-4)


def test_the_rate_warms_up_and_then_follows_the_cosine_as_torchs_schedulers_have_it(model):
    settings = Training(epochs=10, batch_size=33, lr=1e-4, warmup=0.4)
    history = fine_tune(model, IMAGES, settings, seed=0, batchnorm="frozen")
    optimizer, schedulers = torch.optim.SGD(model.parameters(), 1e-4), torch.optim.lr_scheduler
    stages = schedulers.LinearLR(optimizer, 1 / 4, 1, 3), schedulers.CosineAnnealingLR(optimizer, 6)
    schedule = schedulers.SequentialLR(optimizer, stages, [4])
    optimizer.zero_grad()
    for epoch in history:
        assert epoch["lr"] == pytest.approx(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step()


def test_layer_decay_gives_each_block_its_share_of_the_step(model):
    settings, moves = Training(epochs=1, batch_size=33, lr=0.1), []
    for decay in (1, 0.5):
        tuned = deepcopy(model)
        fine_tune(tuned, IMAGES, settings, seed=0, batchnorm="frozen", layer_decay=decay)
        before = model.state_dict()
        moves.append({name: (t - before[name]).norm() for name, t in tuned.named_parameters()})
    names = [f"encoder.body.{n}" for n in ("conv1.0", "layer1.0.conv1", "layer4.0.conv1")]
    shares = [(moves[1][f"{n}.weight"] / moves[0][f"{n}.weight"]).item() for n in (*names, "head")]
    assert shares == pytest.approx([1 / 32, 1 / 16, 1 / 2, 1], rel=0.01)
