"""The single-shot detector's anchors and results."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from cldnnc.frontends.builder import Builder, Point
from cldnnc.frontends.lowering import detection
from cldnnc.frontends.lowering.detection import Box
from cldnnc.frontends.lowering.views import reshape
from cldnnc.frontends.topology.fields import (
    AboveZero,
    AnyCase,
    Count,
    CountOrNone,
    Finite,
    NotNegative,
    OneOrMore,
    Positive,
)
from cldnnc.frontends.topology.operands import feature_count, need_axes, need_floats, per_batch, repeated
from cldnnc.frontends.topology.primitive import Primitive, TopologyBuilder
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import Array, DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor
from cldnnc.ir.extents import as_real
from cldnnc.ir.sizes import Size, Sizes


class PriorBox(Primitive):
    """Anchors for each y,x cell of the input: `[1,2,y*x*priors*4,1]`, with the
    corners x0, y0, x1, y1 divided by `image_size` at f = 0, and the variances (one value or four) at f = 1.

    Each of `min_sizes` gives a square, then with `max_sizes` a square of side `sqrt(min*max)`, then a box
    for each aspect ratio other than 1 (and with `flip` its inverse); duplicate ratios are dropped. Without
    `scale_all_sizes` only the first size takes the ratios, after all the squares. A `step` of 0 is the
    image's size over the input's.
    """

    type: Literal["prior_box"] = "prior_box"
    image_size: OneOrMore[Positive]
    min_sizes: OneOrMore[AboveZero]
    max_sizes: OneOrMore[AboveZero] = ()
    aspect_ratios: Annotated[OneOrMore[AboveZero], Field(max_length=100)] = ()
    flip: bool = True
    clip: bool = False
    variance: OneOrMore[AboveZero] = (0.1,)
    step: OneOrMore[NotNegative] = (0.0,)
    offset: Finite = 0.5
    scale_all_sizes: bool = True

    def lower(self, builder: TopologyBuilder, x: Tensor) -> Tensor:
        need_axes(x, "bfyx")
        sizes = np.array(self._box_sizes())
        shape, dtype = (2, *x.shape[2:], len(sizes), 4), x.dtype if x.dtype.is_float else DType.f32
        # From here on pairs are x, y.
        image = np.array(repeated("image_size", self.image_size, 2))[::-1]
        step = np.array(repeated("step", self.step, 2))[::-1]
        variances = repeated("variance", self.variance or (0.1,), 4)
        if not sz.is_fixed(x.sizes[2:]):
            return self._at_run_time(builder, x.sizes[2:], image, step, variances, dtype)
        builder.count_generated(math.prod(shape) * dtype.size)
        steps, rows = np.where(step, step, image / x.shape[:1:-1]), np.empty(shape, dtype.numpy)
        for axis, cells in enumerate(np.indices(x.shape[2:], sparse=True)[::-1]):
            centres = (cells[..., None] + self.offset) * steps[axis]
            for corner, reach in ((axis, -sizes[:, axis] / 2), (axis + 2, sizes[:, axis] / 2)):
                edges = (centres + reach) / image[axis]
                rows[0, ..., corner] = edges.clip(0, 1) if self.clip else edges
        rows[1] = variances
        return builder.constant(rows.reshape(1, 2, -1, 1))

    def _at_run_time(
        self,
        builder: Builder,
        cells: Sizes,
        image: Array,
        step: Array,
        variances: Sequence[float],
        dtype: DType,
    ) -> Tensor:
        sizes = builder.constant(self._box_sizes(), DType.f32)

        def edge(point: Point, axis: int, side: float) -> Expr:
            pitch = float(step[axis]) or float(image[axis]) / as_real(cells[1 - axis])
            centre = (fn.position(point[2 - axis]) + float(self.offset)) * pitch
            place = (centre + sizes[point[3], axis] * side) / float(image[axis])
            return fn.clip(place, 0, 1) if self.clip else place

        def element(point: Point) -> Expr:
            corners = [edge(point, axis, side) for side in (-0.5, 0.5) for axis in (0, 1)]
            return detection.pick(point[0], [detection.pick(point[4], row) for row in (corners, variances)])

        shape = (2, *cells, sizes.shape[0], 4)
        return reshape(builder, builder.compute(shape, dtype, element), (1, 2, sz.product(shape[1:]), 1))

    def _box_sizes(self) -> list[tuple[float, float]]:
        if not self.min_sizes or len(self.max_sizes) not in (0, len(self.min_sizes)):
            raise ShapeError("it needs min_sizes, and either no max_sizes or as many")
        ratios = [1.0]
        for ratio in self.aspect_ratios:
            if all(abs(ratio - known) > 1e-6 for known in ratios):
                ratios += [ratio, 1 / ratio] if self.flip else [ratio]
        sizes = []
        for number, side in enumerate(self.min_sizes):
            squares = [side, *([math.sqrt(side * self.max_sizes[number])] if self.max_sizes else [])]
            sizes += [(square, square) for square in squares]
            if self.scale_all_sizes or number == len(self.min_sizes) - 1:
                base = side if self.scale_all_sizes else self.min_sizes[0]
                sizes += [(base * math.sqrt(ratio), base / math.sqrt(ratio)) for ratio in ratios[1:]]
        return sizes


class _Detections(Primitive):
    num_classes: Positive
    keep_top_k: Positive
    top_k: CountOrNone = -1
    share_location: bool = True
    background_label_id: CountOrNone = 0


class DetectionOutput(_Detections):
    """Decodes boxes, suppresses overlaps within each class, and keeps the `keep_top_k` best of each image.

    For each batch and prior, location holds four offsets (for each class, without `share_location`) and
    confidence a score for each class. Priors are as `prior_box` gives them, for all batches or for each;
    the variances may be missing if they are encoded in the target. `input_size` divides priors that are not
    normalised. A class considers its `top_k` best scores (-1: all) above `confidence_threshold`.
    After each kept box, an `nms_threshold` above 0.5 is multiplied by `eta`.

    The result is `[1,1,b*keep_top_k,7]`: rows of image, label, score, x0, y0, x1, y1, in the order of
    image, label and falling score. Unused rows come last, and have the image -1.
    """

    type: Literal["detection_output"] = "detection_output"
    nms_threshold: NotNegative = 0.3
    eta: Annotated[AboveZero, Field(le=1)] = 1.0
    confidence_threshold: Finite | None = None
    code_type: AnyCase[Literal["corner", "center_size", "corner_size"]] = "corner"
    variance_encoded_in_target: bool = False
    prior_info_size: Positive = 4
    prior_coordinates_offset: Count = 0
    prior_is_normalized: bool = True
    input_size: OneOrMore[Positive] | None = None
    decrease_label_id: bool = False
    clip: bool = False

    def lower(self, builder: Builder, location: Tensor, confidence: Tensor, priors: Tensor) -> Tensor:
        need_floats(location, confidence, priors)
        feature_count(location)
        images, sets = location.sizes[0], 1 if self.share_location else self.num_classes
        count = sz.product(location.sizes[1:]) // (sets * 4)
        builder.sizing.matched(
            (*confidence.sizes[:1], *(sz.product(x.sizes[1:]) for x in (location, confidence))),
            (images, count * sets * 4, count * self.num_classes),
            f"location {list(location.sizes)} and confidence {list(confidence.sizes)} do not hold "
            f"{sets * 4} offsets and {self.num_classes} scores for each prior",
        )
        offsets = reshape(builder, location, (images, count, sets, 4))
        anchors = self._anchors(builder, priors, images, count)
        boxes = detection.compute_boxes(builder, (images, sets, count), partial(self._box, offsets, anchors))
        ranked, scores = detection.suppress(
            builder,
            boxes,
            self._scores(builder, reshape(builder, confidence, (images, count, self.num_classes))),
            candidates=count if self.top_k < 1 else self.top_k,
            limit=self.keep_top_k,
            threshold=self.nms_threshold,
            eta=self.eta,
        )

        def field(point: Point) -> Expr:
            found, label = point[:3], point[1] - int(self.decrease_label_id)
            box = detection.box_at(ranked, found)
            return detection.pick(point[3], (point[0], label, scores[found], *box))

        rows = builder.compute((*scores.sizes, 7), DType.f32, field)
        rows = reshape(builder, rows, (images, sz.product(scores.sizes[1:]), 7))
        return detection.best_detections(
            builder, rows, images, self.num_classes, self.keep_top_k, location.dtype
        )

    def _anchors(self, builder: Builder, priors: Tensor, images: Size, count: Size) -> Tensor:
        """`[images or 1, corners and variances, priors, prior_info_size]`."""
        if self.prior_coordinates_offset + 4 > self.prior_info_size:
            raise ShapeError("prior_info_size leaves no room for four corners after prior_coordinates_offset")
        if not self.prior_is_normalized and self.input_size is None:
            raise ShapeError("priors that are not normalised need the key 'input_size'")
        lists, length = per_batch(builder, priors, images, priors.rank > 2), count * self.prior_info_size
        batches, given = lists.sizes
        is_bare = given == length or (not sz.is_fixed((given, length)) and priors.sizes[1:2] == (1,))
        rows = 1 if self.variance_encoded_in_target and is_bare else 2
        cause = f"{count} priors need the shape [1, 2, {length}, 1], not {list(priors.sizes)}"
        builder.sizing.unified(given, rows * length, cause)
        return reshape(builder, lists, (batches, rows, count, self.prior_info_size))

    def _box(self, offsets: Tensor, anchors: Tensor, point: Point) -> Box:
        image, label, prior = point
        corners, variances = (
            [anchors[image, row, prior, self.prior_coordinates_offset + at] for at in range(4)]
            for row in (0, 1)
        )
        if self.input_size and not self.prior_is_normalized:
            height, width = repeated("input_size", self.input_size, 2)
            corners = [corner / size for corner, size in zip(corners, (width, height) * 2, strict=True)]
        anchor, deltas = Box(*corners), list(detection.box_at(offsets, (image, prior, label)))
        if not self.variance_encoded_in_target:
            deltas = [delta * variance for delta, variance in zip(deltas, variances, strict=True)]
        if self.code_type == "corner_size":
            sizes = (anchor.x1 - anchor.x0, anchor.y1 - anchor.y0) * 2
            deltas = [delta * size for delta, size in zip(deltas, sizes, strict=True)]
        if self.code_type == "center_size":
            box = detection.moved(anchor, deltas)
        else:
            box = Box(*(corner + delta for corner, delta in zip(anchor, deltas, strict=True)))
        return detection.clipped(box, 1.0, 1.0) if self.clip else box

    def _scores(self, builder: Builder, confidence: Tensor) -> Tensor:
        """`[images, classes, priors]`, with -inf for what is no candidate."""
        floor = -math.inf if self.confidence_threshold is None else self.confidence_threshold

        def score(point: Point) -> Expr:
            value = confidence[point[0], point[2], point[1]]
            counts = (value > floor) & fn.not_equal(point[1], self.background_label_id)
            return fn.where(counts, value, -math.inf)

        return builder.compute((confidence.sizes[0], self.num_classes, confidence.sizes[1]), DType.f32, score)


class DetectionOutputSort(_Detections):
    """Keeps the `keep_top_k` best rows of each image, from rows like those of `detection_output` in any
    order, and gives them as that does. `detection_output` includes this step. `top_k`, `share_location` and
    `background_label_id` only size clDNN's buffers, and have no effect.
    """

    type: Literal["detection_output_sort"] = "detection_output_sort"
    num_images: Positive = 1

    def lower(self, builder: Builder, detections: Tensor) -> Tensor:
        need_floats(detections)
        cause = f"detections are rows of 7 values, but have the shape {list(detections.sizes)}"
        builder.sizing.matched(detections.sizes[-1:], (7,), cause)
        rows = reshape(builder, detections, (1, sz.product(detections.sizes[:-1]), 7))
        return detection.best_detections(
            builder, rows, self.num_images, self.num_classes, self.keep_top_k, detections.dtype
        )
