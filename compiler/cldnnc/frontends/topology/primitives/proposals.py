"""Faster R-CNN's region proposals."""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from cldnnc.frontends.builder import Builder, Point
from cldnnc.frontends.lowering import detection
from cldnnc.frontends.lowering.detection import Box
from cldnnc.frontends.lowering.reductions import as_float, top_positions
from cldnnc.frontends.lowering.views import reshape
from cldnnc.frontends.topology.fields import (
    AboveZero,
    AnyCase,
    Count,
    Finite,
    NotNegative,
    OneOrMore,
    Positive,
)
from cldnnc.frontends.topology.operands import need_axes, need_floats, per_batch
from cldnnc.frontends.topology.primitive import Primitive
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import Array, DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor
from cldnnc.ir.extents import unflat

_SLACK = 1e-5  # clDNN adds it to a value of the image info before it truncates
Factors = Annotated[OneOrMore[AboveZero], Field(min_length=1, max_length=100)]


class Proposal(Primitive):
    """Shifts an anchor for each ratio and scale at each cell, clips to the image, drops small boxes, and
    suppresses overlaps among the `pre_nms_topn` best. It runs on the device.

    With a anchors, scores are `[b,2a,y,x]`, background first, and deltas are `[b,4a,y,x]`. The image info,
    for all batches or for each, is the height and width, then optionally what `min_bbox_size` is multiplied
    by: one scale; those of y and x; or one scale, further ones of y and x, and a value that is not used.

    Three keys give clDNN's behaviour. With the `small_boxes` `zero_score`, a small box is not dropped but
    ranked with the score 0. `truncate_sizes` makes whole numbers of the image's size, the common scale and
    the sizes that are compared. Without `touching_overlaps`, boxes overlap only if their corners cross,
    whatever `coordinates_offset` adds to them.

    The result is `[b*post_nms_topn,5,1,1]`: rows of batch, x0, y0, x1, y1, best first in each batch.
    Unused rows have the batch -1. `max_proposals` above 0 also limits the rows used.
    """

    type: Literal["proposal"] = "proposal"
    max_proposals: Count = 0
    iou_threshold: NotNegative = 0.7
    base_bbox_size: Positive = 16
    min_bbox_size: NotNegative = 16
    feature_stride: Positive = 16
    pre_nms_topn: Positive = 6000
    post_nms_topn: Positive = 300
    ratios: Factors = (0.5, 1.0, 2.0)
    scales: Factors = (8.0, 16.0, 32.0)
    coordinates_offset: Finite = 1.0
    box_coordinate_scale: AboveZero = 1.0
    box_size_scale: AboveZero = 1.0
    swap_xy: bool = False
    initial_clip: bool = False
    round_ratios: bool = True
    shift_anchors: bool = False
    small_boxes: AnyCase[Literal["drop", "zero_score"]] = "drop"
    truncate_sizes: bool = False
    touching_overlaps: bool = True

    def lower(self, builder: Builder, scores: Tensor, deltas: Tensor, image_info: Tensor) -> Tensor:
        need_floats(scores, deltas)
        need_axes(scores, "bfyx", "scores")
        anchors = builder.constant(self._anchors(), DType.f32)
        (batch, _, *cells), count = scores.sizes, anchors.shape[0]
        cause = (
            f"{count} anchors need scores {[batch, 2 * count, *cells]} and deltas "
            f"{[batch, 4 * count, *cells]}, not {list(scores.sizes)} and {list(deltas.sizes)}"
        )
        builder.sizing.matched((scores.sizes[1], *deltas.sizes), (2 * count, batch, 4 * count, *cells), cause)
        info = per_batch(builder, image_info, batch, image_info.rank > 1)
        if info.sizes[1] not in (2, 3, 4, 6):
            raise ShapeError(
                f"the image info needs 2, 3, 4 or 6 values for an image, but is {list(image_info.sizes)}"
            )
        grid = (batch, *cells, count)
        boxes = detection.compute_boxes(builder, grid, lambda point: self._box(anchors, deltas, info, point))

        def score(point: Point) -> Expr:
            y, x, anchor = unflat(point[1], grid[1:])
            value = scores[point[0], count + anchor, y, x]
            large = self._is_large(detection.box_at(boxes, (point[0], y, x, anchor)), info, point)
            value = fn.where(large, value, -math.inf if self.small_boxes == "drop" else 0.0)
            return fn.where(fn.is_nan(value), -math.inf, value)

        ranked, kept = detection.suppress(
            builder,
            reshape(builder, boxes, (batch, sz.product(grid[1:]), 4)),
            builder.compute((batch, sz.product(grid[1:])), DType.f32, score),
            candidates=self.pre_nms_topn,
            limit=min(self.post_nms_topn, self.max_proposals or self.post_nms_topn),
            threshold=self.iou_threshold,
            pixel=self.coordinates_offset,
            touching=self.touching_overlaps,
        )
        return self._rows(builder, ranked, kept, scores.dtype)

    def _anchors(self) -> Array:
        ratios, side = np.array(self.ratios)[:, None], self.base_bbox_size
        widths = np.floor(side / np.sqrt(ratios) + 0.5) if self.round_ratios else side / np.sqrt(ratios)
        heights = np.floor(widths * ratios + 0.5) if self.round_ratios else widths * ratios
        reach = (np.stack([widths * self.scales, heights * self.scales], -1) - self.coordinates_offset) / 2
        centre = (side - self.coordinates_offset) / 2 - (side / 2 if self.shift_anchors else 0)
        return np.concatenate([centre - reach, centre + reach], -1).reshape(-1, 4)

    def _box(self, anchors: Tensor, deltas: Tensor, info: Tensor, point: Point) -> Box:
        image, y, x, number = point
        shifts, sizes = (x, y), tuple(self._whole(info[image, at], _SLACK) for at in (1, 0))
        if self.swap_xy:
            shifts, sizes = shifts[::-1], sizes[::-1]
        corners = zip(detection.box_at(anchors, (number,)), shifts * 2, strict=True)
        anchor = Box(*(corner + shift * self.feature_stride for corner, shift in corners))
        scales = (self.box_coordinate_scale,) * 2 + (self.box_size_scale,) * 2
        changes = [deltas[image, number * 4 + at, y, x] / scale for at, scale in enumerate(scales)]
        pixel = self.coordinates_offset
        start = detection.clipped(anchor, *sizes) if self.initial_clip else anchor
        box = detection.moved(start, changes, pixel)
        return detection.clipped(box, sizes[0] - pixel, sizes[1] - pixel)

    def _whole(self, size: Expr, slack: float = 0.0) -> Expr:
        return fn.apply("floor", as_float(size) + slack) if self.truncate_sizes else as_float(size)

    def _is_large(self, box: Box, info: Tensor, point: Point) -> Expr:
        image, length = point[0], info.shape[1]
        least: Expr = fn.constant(self.min_bbox_size, DType.f32)
        if length in (3, 6):
            least *= self._whole(info[image, 2], _SLACK)
        least_y = least_x = least
        if length in (4, 6):
            least_y, least_x = (least * info[image, length // 2 + at] for at in (0, 1))
        width, height = (far - near + self.coordinates_offset for near, far in (box[::2], box[1::2]))
        return (self._whole(width) >= self._whole(least_x)) & (self._whole(height) >= self._whole(least_y))

    def _rows(self, builder: Builder, boxes: Tensor, scores: Tensor, dtype: DType) -> Tensor:
        best = top_positions(
            builder, scores, 1, sz.minimum(self.post_nms_topn, scores.sizes[1]), descending=True
        )

        def field(point: Point) -> Expr:
            image, slot = point[0] // self.post_nms_topn, point[0] % self.post_nms_topn
            found = (image, best[image, slot])
            used = fn.inside([slot], best.sizes[1:]) & (scores[found] > -math.inf)
            value = detection.pick(point[1], (image, boxes[(*found, point[1] - 1)]))
            return fn.where(used, value, detection.pick(point[1], (-1, 0)))

        return builder.compute((scores.sizes[0] * self.post_nms_topn, 5, 1, 1), dtype, field)
