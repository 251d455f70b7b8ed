"""The plug-in operators of TensorRT and MMDeploy, against loops in NumPy or the same in standard ONNX."""

import itertools

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import outpace
from small_models import model_of, noise


def one_node(op_type, inputs, outputs, domain, attributes):
    names = [f"in{index}" for index in range(len(inputs))]
    results = [f"out{index}" for index in range(outputs)]
    given = {name: array for name, array in zip(names, inputs, strict=True) if array is not None}
    names = [name if name in given else "" for name in names]
    ports = [
        (name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape) for name, array in given.items()
    ]
    model = model_of([helper.make_node(op_type, names, results, domain=domain, **attributes)], ports, [])
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in results)
    return model, given


@pytest.fixture
def plugin(device):
    def run(op_type, inputs, outputs=1, domain="mmdeploy", **attributes):
        model, given = one_node(op_type, inputs, outputs, domain, attributes)
        results = outpace.compile(model, device=device, precision="fp32")(**given)
        return results[0] if outputs == 1 else results

    return run


def standard(op_type, inputs, **attributes):
    model, given = one_node(op_type, inputs, 1, "", attributes)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, given)[0]


def close(result, expected):
    assert result.shape == np.shape(expected)
    np.testing.assert_allclose(result, expected, atol=2e-5, rtol=2e-5)


def scene(box_classes):
    random = np.random.default_rng(1)
    first = random.uniform(0, 20, (3, 40, box_classes, 2))
    boxes = np.concatenate([first, first + random.uniform(2, 12, first.shape)], -1).astype(np.float32)
    scores = random.random((3, 40, 4), np.float32)
    scores[1] *= 0.1  # an image with nothing in it
    return boxes, scores


def overlap(a, b, growth):
    sides = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) + growth, 0)
    return sides.prod() / ((a[2:] - a[:2] + growth).prod() + (b[2:] - b[:2] + growth).prod() - sides.prod())


def greedy(boxes, scores, keep, *, floor=0.3, skipped=-1, top=None, across=False, growth=0, unused=-1):
    """Returns the counts, boxes, scores, classes and box numbers."""
    counts, classes, numbers = np.zeros((3, 1)), np.full((3, keep), unused), np.full((3, keep), -1)
    kept_boxes, kept_scores = np.zeros((3, keep, 4)), np.zeros((3, keep))
    for image, own in enumerate(scores):
        pairs = [
            (n, c)
            for c in range(4)
            if c != skipped
            for n in np.argsort(-own[:, c])[:top]
            if own[n, c] > floor
        ]
        for n, c in sorted(pairs, key=lambda pair: -own[pair]):
            box, at = boxes[image, n, c % boxes.shape[2]], int(counts[image, 0])
            rivals = [kept_boxes[image, k] for k in range(at) if across or classes[image, k] == c]
            if at < keep and all(overlap(box, rival, growth) < 0.25 for rival in rivals):
                kept_boxes[image, at], kept_scores[image, at], classes[image, at] = box, own[n, c], c
                numbers[image, at] = c % boxes.shape[2] * 40 + n
                counts[image] += 1
    return counts, kept_boxes, kept_scores, classes, numbers


@pytest.mark.parametrize(
    ("domain", "box_classes", "across", "keep"),
    [("", 1, 0, 10), ("TRT", 4, 0, 200), ("trt", 1, 1, 30), ("trt.plugins", 4, 1, 30)],
)
def test_efficient_nms(plugin, domain, box_classes, across, keep):
    boxes, scores = scene(box_classes)
    results = plugin(
        "EfficientNMS_TRT",
        [boxes[:, :, 0] if box_classes == 1 else boxes, scores],
        4,
        domain,
        plugin_version="1",
        score_threshold=0.3,
        iou_threshold=0.25,
        max_output_boxes=keep,
        background_class=2,
        class_agnostic=across,
    )
    assert [result.dtype for result in results] == [np.int32, np.float32, np.float32, np.int32]
    for result, expected in zip(
        results, greedy(boxes, scores, keep, skipped=2, across=across, unused=0), strict=False
    ):
        close(result, expected)


def test_efficient_nms_decodes_logits_and_anchors(plugin):
    boxes, scores = scene(1)
    centres, sizes = (boxes[:, :, 0, :2] + boxes[:, :, 0, 2:]) / 2, boxes[:, :, 0, 2:] - boxes[:, :, 0, :2]
    anchors = np.abs(noise(1, 40, 4)) + 3
    shifts = np.concatenate(
        [(centres - anchors[..., :2]) / anchors[..., 2:], np.log(sizes / anchors[..., 2:])], -1
    )
    settings = {"score_threshold": 0.3, "iou_threshold": 0.25, "max_output_boxes": 20}
    inputs = [shifts, np.log(scores / (1 - scores)), anchors]
    results = plugin("EfficientNMS_TRT", inputs, 4, box_coding=1, score_activation=1, **settings)
    for result, expected in zip(results, greedy(boxes, scores, 20, unused=0), strict=False):
        close(result, expected)


def test_efficient_nms_passes_what_equals_a_threshold(plugin):
    boxes, scores = (
        np.float32([[[0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6]]]),
        np.float32([[[0.9], [0.8], [0.5]]]),
    )
    _, _, kept, _ = plugin("EfficientNMS_TRT", [boxes, scores], 4, max_output_boxes=3)
    close(kept, [[0.9, 0.5, 0]])


@pytest.mark.parametrize(("box_classes", "caffe"), [(1, 1), (4, 0)])
def test_batched_nms(plugin, box_classes, caffe):
    boxes, scores = scene(box_classes)
    results = plugin(
        "BatchedNMSDynamic_TRT",
        [boxes, scores],
        4,
        "",
        shareLocation=int(box_classes == 1),
        backgroundLabelId=0,
        numClasses=4,
        topK=15,
        keepTopK=15,
        scoreThreshold=0.3,
        iouThreshold=0.25,
        isNormalized=0,
        clipBoxes=0,
        caffeSemantics=caffe,
    )
    assert results[3].dtype == np.float32
    for result, expected in zip(
        results, greedy(boxes, scores, 15, skipped=0, top=15, growth=caffe), strict=False
    ):
        close(result, expected)


@pytest.mark.parametrize("box_classes", [1, 4])
def test_mmdeploys_batched_nms(plugin, box_classes):
    boxes, scores = scene(box_classes)
    boxes /= 25
    settings = {"score_threshold": 0.3, "iou_threshold": 0.25, "topk": 5, "keep_topk": 25, "return_index": 1}
    detections, labels, numbers = plugin("TRTBatchedNMS", [boxes, scores], 3, num_classes=4, **settings)
    _, kept_boxes, kept_scores, classes, box_numbers = greedy(boxes, scores, 25, top=5)
    close(detections, np.concatenate([kept_boxes.clip(0, 1), kept_scores[..., None]], -1))
    close(labels, classes)
    close(numbers, box_numbers)


@pytest.mark.parametrize(("mode", "padding", "aligned"), [(0, 0, 0), (1, 1, 1), (0, 2, 1)])
def test_grid_sampler(plugin, mode, padding, aligned):
    inputs = [noise(2, 3, 5, 7), noise(2, 4, 6, 2)]
    names = {"mode": ["linear", "nearest"][mode], "padding_mode": ["zeros", "border", "reflection"][padding]}
    result = plugin(
        "grid_sampler", inputs, interpolation_mode=mode, padding_mode=padding, align_corners=aligned
    )
    close(result, standard("GridSample", inputs, align_corners=aligned, **names))


def test_deformable_convolutions(plugin):
    x, weights, bias = noise(2, 4, 7, 8), noise(6, 2, 3, 2), noise(6)
    offsets, mask = noise(2, 24, 4, 10), noise(2, 12, 4, 10)
    own = {"stride": [2, 1], "dilation": [1, 2], "groups": 2, "deform_groups": 2}
    same = {"strides": [2, 1], "dilations": [1, 2], "group": 2, "offset_group": 2, "pads": [1, 2, 1, 2]}
    result = plugin("MMCVModulatedDeformConv2d", [x, offsets, mask, weights, bias], padding=[1, 2], **own)
    close(result, standard("DeformConv", [x, weights, offsets, bias, mask], **same))
    result = plugin("MMCVDeformConv2d", [x, offsets, weights], padding=[1, 1, 2, 2], **own)
    close(result, standard("DeformConv", [x, weights, offsets], **same))


@pytest.mark.parametrize(
    "op_type", ["MultiscaleDeformableAttnPlugin_TRT", "MMCVMultiScaleDeformableAttention"]
)
def test_deformable_attention(plugin, op_type):
    shapes, starts = np.array([[4, 6], [2, 3]]), np.array([0, 24])
    values, locations, weights = noise(2, 30, 3, 8), noise(2, 5, 3, 2, 4, 2) / 2 + 0.5, noise(2, 5, 3, 2, 4)
    expected = np.zeros((2, 5, 3, 8))
    for level, head in itertools.product(range(2), range(3)):
        image = values[:, starts[level] :, head][:, : shapes[level].prod()].reshape(2, *shapes[level], 8)
        samples = standard("GridSample", [image.transpose(0, 3, 1, 2), locations[:, :, head, level] * 2 - 1])
        expected[:, :, head] += np.einsum("ncqp,nqp->nqc", samples, weights[:, :, head, level])
    result = plugin(op_type, [values, shapes, starts, locations, weights])
    close(result, expected.reshape(2, 5, 24) if op_type.startswith("MMCV") else expected)
    with pytest.raises(outpace.BadInputError, match="a level lies outside"):
        plugin(op_type, [values, shapes, starts + 1, locations, weights])


REGIONS = np.float32([[0, 2, 3, 20, 17], [1, -4, 5, 70, 60], [1, 30, 20, 64, 52], [0, 50, 40, 66, 49]])


def aligned(x, regions, stride, height, width, ratio):
    inputs = [x, regions[:, 1:].copy(), regions[:, 0].astype(np.int64)]
    sizes = {"output_height": height, "output_width": width}
    return standard("RoiAlign", inputs, spatial_scale=1 / stride, sampling_ratio=ratio, **sizes)


def test_roi_align(plugin):
    x = noise(2, 3, 12, 16)
    settings = {"output_height": 3, "output_width": 2, "spatial_scale": 0.25, "aligned": 1, "domain": "mmcv"}
    close(plugin("MMCVRoiAlign", [x, REGIONS], sampling_ratio=0, **settings), aligned(x, REGIONS, 4, 3, 2, 0))
    samples = aligned(x, REGIONS, 4, 6, 4, 1).reshape(4, 3, 3, 2, 2, 2)
    close(plugin("MMCVRoiAlign", [x, REGIONS], sampling_ratio=2, mode="max", **settings), samples.max((3, 5)))


@pytest.mark.parametrize("ratio", [0, 2])
def test_multi_level_roi_align(plugin, ratio):
    maps = [noise(2, 3, 48 // stride, 64 // stride) for stride in (2, 4, 8)]
    settings = {"output_height": 3, "output_width": 2, "aligned": 1, "pool_mode": 1, "finest_scale": 12}
    result = plugin(
        "MMCVMultiLevelRoiAlign",
        [REGIONS, *maps],
        featmap_strides=[2.0, 4.0, 8.0],
        sampling_ratio=ratio,
        **settings,
    )
    for index, level in enumerate([0, 2, 1, 0]):
        close(result[index], aligned(maps[level], REGIONS, 2 << level, 3, 2, ratio)[index])


def test_stand_ins_for_standard_operators(plugin):
    x, scale, shift = noise(2, 3, 5, 4), noise(3), noise(3) + 1
    expected = standard("InstanceNormalization", [x, scale, shift], epsilon=0.1)
    close(plugin("TRTInstanceNormalization", [x, scale, shift], epsilon=0.1), expected)
    expected = standard("Resize", [x, None, np.float32([1, 1, 2, 3])], mode="cubic")
    close(plugin("TRTBicubicInterpolate", [x], scale_factor=[2.0, 3.0], align_corners=0), expected)
    indices = np.int32([[2, 0], [1, 1]])
    close(plugin("GatherTopk", [x, indices]), x[np.arange(2)[:, None], indices])
    close(plugin("ScatterND", [x, np.int32([[1]]), x[:1]]), x[[0, 0]])


def test_grid_priors(plugin):
    anchors = noise(2, 4)
    result = plugin("GridPriorsTRT", [anchors, noise(3), noise(5)], stride_h=8, stride_w=4)
    close(result, [one + np.tile([4 * x, 8 * y], 2) for y in range(3) for x in range(5) for one in anchors])


def test_dot_product_attention(plugin):
    query, key, value, mask = noise(2, 3, 16), noise(2, 5, 16), noise(2, 5, 16) + 1, noise(3, 5)
    weights = standard("Softmax", [query @ key.transpose(0, 2, 1) / 4 + mask])
    results = plugin("ScaledDotProductAttentionTRT", [query, key, value, mask], 2)
    close(results[0], weights @ value)
    close(results[1], weights)


def test_an_attribute_that_is_not_understood_is_refused(plugin):
    with pytest.raises(outpace.UnsupportedError, match="rotated"):
        plugin("EfficientNMS_TRT", scene(1), 4, rotated=1)
