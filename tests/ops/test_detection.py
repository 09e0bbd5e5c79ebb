import numpy as np
import pytest

from tests.support import assert_matches, build, check, ints, make_model


def detections(rng, batches, classes, count):
    corners = rng.uniform(0, 100, (batches, count, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(-20, 20, corners.shape)], -1)
    return {"boxes": boxes.astype(np.float32), "scores": rng.random((batches, classes, count), np.float32).round(2)}


@pytest.mark.parametrize("centered", [0, 1])
def test_any_sizes_limits_and_thresholds(centered):
    rng = np.random.default_rng(centered)

    def inputs(sizes, limit):
        overlap, floor = rng.random((2, 1), np.float32).round(1)
        return detections(rng, *sizes) | {"limit": ints(limit), "overlap": overlap, "floor": floor}

    body = f"y = NonMaxSuppression<center_point_box={centered}>(boxes, scores, limit, overlap, floor)"
    model = make_model(body, inputs((1, 1, 1), 1), shapes={"boxes": ["b", "n", 4], "scores": ["b", "c", "n"]})
    compiled = build(model)
    for sizes in [(1, 1, 1), (2, 3, 50), (1, 2, 1500), (1, 1, 0), (1, 0, 4), (0, 1, 4)]:
        for limit in (-1, 0, 7, (1 << 63) - 1):
            assert_matches(compiled, model, inputs(sizes, limit))


def test_optional_inputs():
    body = "none = NonMaxSuppression(boxes, scores) some = NonMaxSuppression(boxes, scores, limit)"
    check(body, detections(np.random.default_rng(0), 2, 2, 40), "none, some", limit=ints(9))
