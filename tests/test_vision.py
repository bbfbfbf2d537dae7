"""`mobula.vision` against torchvision itself."""

import inspect
from unittest import mock

import numpy as np
import pytest
from library import REFERENCES
from numpy.testing import assert_allclose, assert_array_equal

import mobula
from mobula import vision
from mobula.testing import to_numpy

HOSTED_TOO = True
RANDOM = np.random.default_rng(0)
needs_torchvision = pytest.mark.needs("torch", "torchvision")


def boxes(*shape, extent=12, size=8):
    corners = RANDOM.uniform(0, extent, (*shape, 2))
    return np.concatenate([corners, corners + RANDOM.uniform(1, size, corners.shape)], axis=-1)


def normal(*shape):
    return RANDOM.normal(size=shape)


IMAGES, LISTED = normal(3, 12, 22, 23), [boxes(3), boxes(0), boxes(2)]
ROIS = np.column_stack([[0, 0, 0, 2, 2], np.concatenate(LISTED)])
LOGITS, TARGETS = 4 * normal(5, 7), RANDOM.uniform(-1, 2, (5, 7)).clip(0, 1)
CROWD = boxes(300), RANDOM.random(300)
# The function, its arrays, and its other arguments.
CALLS = [
    ("roi_align", [IMAGES, LISTED], {"output_size": 3}),
    ("roi_align", [IMAGES, ROIS], {"output_size": (2, 3), "sampling_ratio": 2, "aligned": True}),
    ("roi_pool", [IMAGES, LISTED], {"output_size": 2, "spatial_scale": 0.5}),
    ("ps_roi_align", [IMAGES, LISTED], {"output_size": 2}),
    ("ps_roi_pool", [IMAGES, LISTED], {"output_size": (2, 3), "spatial_scale": 0.9}),
    ("nms", CROWD, {"iou_threshold": 0.3}),
    ("batched_nms", [*CROWD, RANDOM.integers(-2, 4, 300)], {"iou_threshold": 0.3}),
    ("batched_nms", [boxes(0), normal(0), np.zeros(0, int)], {"iou_threshold": 0.3}),
    ("box_iou", [boxes(5), boxes(6)], {}),
    ("box_iou", [boxes(2, 5), boxes(2, 6)], {"fmt": "cxcywh"}),
    ("box_iou", [boxes(5).astype(int), boxes(6).astype(int)], {"fmt": "xywh"}),
    (
        "deform_conv2d",
        [normal(1, 4, 7, 7), normal(1, 18, 4, 4), normal(2, 2, 3, 3)],
        {"stride": 2, "padding": (1, 1)},
    ),
    ("sigmoid_focal_loss", [LOGITS, TARGETS], {}),
    ("sigmoid_focal_loss", [LOGITS, TARGETS], {"alpha": -1, "gamma": 0, "reduction": "mean"}),
    ("sigmoid_focal_loss", [LOGITS, TARGETS], {"alpha": 1, "gamma": 1.5, "reduction": "sum"}),
]
each_call = pytest.mark.parametrize(("name", "inputs", "others"), CALLS, ids=[x[0] for x in CALLS])


def converted(inputs, convert):
    return [[*map(convert, x)] if isinstance(x, list) else convert(x) for x in inputs]


def results_on_torch(function, inputs, others):
    import torch

    first, *rest = converted(inputs, torch.tensor)
    y = function(first.requires_grad_(first.is_floating_point()), *rest, **others)
    return [y, *(torch.autograd.grad(y.sin().sum(), first) if y.requires_grad else ())]


@needs_torchvision
@each_call
def test_results_gradients_and_signatures_are_torchvisions(name, inputs, others):
    import torch
    from torchvision import ops

    ours, theirs = (inspect.signature(getattr(x, name)).parameters for x in (vision, ops))
    assert [(k, p.default) for k, p in ours.items()][: len(theirs)] == [
        (k, p.default) for k, p in theirs.items()
    ]
    if not others.keys() <= theirs.keys():
        pytest.skip("this torchvision is too old to compare with")
    found, wanted = (results_on_torch(getattr(x, name), inputs, others) for x in (vision, ops))
    torch.testing.assert_close(found, wanted)


@each_call
def test_every_framework_gives_the_same(framework, name, inputs, others):
    function = getattr(vision, name)
    found = function(*converted(inputs, framework.array), **others)
    assert_allclose(to_numpy(found), function(*inputs, **others), rtol=1e-4, atol=1e-5)


@pytest.mark.needs("torch")
def test_all_compile_as_one_graph():
    import torch

    def run(arrays):
        pairs = zip(CALLS, arrays, strict=True)
        return [getattr(vision, name)(*own, **others) for (name, _, others), own in pairs]

    arrays = [converted(inputs, torch.tensor) for _, inputs, _ in CALLS]
    torch.testing.assert_close(
        torch.compile(run, fullgraph=True, backend="eager")(arrays), run(arrays)
    )


@pytest.mark.needs("torch")
def test_a_saved_graph_runs_in_another_process(python, tmp_path):
    import torch

    class Pool(torch.nn.Module):
        def forward(self, x, own):
            return vision.roi_align(x, [own], 2)

    inputs = torch.ones(1, 2, 5, 5), torch.tensor([[0.0, 0, 3, 3]])
    torch.export.save(torch.export.export(Pool(), inputs), tmp_path / "pool.pt2")
    script = """
        import torch, mobula.vision
        pool = torch.export.load("pool.pt2").module()
        print(pool(torch.ones(1, 2, 5, 5), torch.tensor([[0.0, 0, 3, 3]])).sum().item())
    """
    assert python(script) == "8.0"


def test_no_name_is_taken_from_a_user(python):
    script = """
        import mobula, numpy as np
        own = mobula.elementwise("template <typename T> MOBULA_DEVICE T NMS(T x) { return x; }")
        print(mobula.vision.nms(np.ones((1, 4)), np.ones(1), 0.5), mobula.op.NMS is own)
    """
    assert python(script) == "[0] True"


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("roi_align", [IMAGES, [], 2], "list of boxes is empty"),
        ("roi_align", [IMAGES, [ROIS], 2], r"must have the shape \(K, 4\)"),
        ("roi_pool", [IMAGES[:1], LISTED, 2], "batch index 2"),
        ("batched_nms", [*CROWD, np.zeros(3), 0.5], r"idxs must have the shape \(300,\)"),
        ("box_iou", [np.int64([[0, 0, 2**25, 1]])] * 2, "integer boxes must stay below"),
        ("sigmoid_focal_loss", [LOGITS, TARGETS, np.array(0.5)], "'alpha' must be a number"),
        ("box_iou", [boxes(1), boxes(1), "xywhr"], "'fmt' must be"),
        ("sigmoid_focal_loss", [LOGITS, TARGETS[0]], "has the shape"),
        ("sigmoid_focal_loss", [LOGITS, TARGETS, 2], "'alpha' must be"),
        ("sigmoid_focal_loss", [LOGITS, TARGETS, 1, 2, "max"], "'reduction' must be"),
    ],
)
def test_bad_arguments_are_named(name, arguments, message):
    with pytest.raises(mobula.MobulaError, match=message):
        getattr(vision, name)(*arguments)


@needs_torchvision
@pytest.mark.parametrize("threshold", [0, 1e-6, 0.3, 0.9, 1])
@pytest.mark.parametrize("scale", [1, 1e-22, 1e15])
def test_nms_finds_each_neighbour_among_boxes_of_every_size(threshold, scale):
    import torch
    from torchvision import ops

    small, large = boxes(1500, extent=60), boxes(20, extent=60, size=90)
    mixed = np.concatenate([small, large, small[:300] + 0.05, small[:300].round(), large[:, ::-1]])
    inputs = [torch.tensor(x, dtype=torch.float32) for x in (mixed * scale, normal(len(mixed)))]
    assert_array_equal(vision.nms(*inputs, threshold), ops.nms(*inputs, threshold))


@pytest.mark.parametrize("labels", [np.int64([-5, 0, 2**62, 2**62 + 1]), np.float32([0.5, 7, -1])])
@pytest.mark.parametrize("device", ["cpu", "emulator"])
def test_each_category_is_suppressed_by_itself_however_far_a_box_lies(request, device, labels):
    crowd, scores = boxes(200).astype(np.float32), normal(200)
    crowd[0, 2], idxs = 1e18, RANDOM.choice(labels, 200)
    members = [np.flatnonzero(idxs == label) for label in labels]
    wanted = np.concatenate([x[REFERENCES["NMS"](crowd[x], scores[x], 0.3)] for x in members])
    place = request.getfixturevalue("emulator").asarray if device == "emulator" else np.asarray
    with mock.patch.dict(vision._BATCHED_NMS.suppress.__globals__, GPU_ROUND=128):
        found = vision.batched_nms(*map(place, (crowd, scores, idxs)), 0.3)
    assert_array_equal(to_numpy(found), wanted[np.argsort(-scores[wanted])])
