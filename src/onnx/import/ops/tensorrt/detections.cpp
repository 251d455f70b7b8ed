#include <algorithm>
#include <cmath>

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/table.h"

// Non-maximum suppression that gives a fixed number of detections for each image, best first.
namespace outpace::onnx {
namespace {

struct Candidates {
  Value boxes;   // [image, class or 1, box, 4]
  Value scores;  // [image, class, box]

  explicit Candidates(const OpNode& node) : boxes(node.input(0)), scores(node.input(1)) {
    if (boxes.rank() == 3) boxes = insert_axis(boxes, 2);
    if (scores.rank() == 4 && scores.extent(3) == 1) scores = drop_axes(scores, {3});
    require_rank(scores, 3, "the scores");
    const auto shape_for = [&](int64_t classes) {
      return Shape{scores.extent(0), scores.extent(1), classes, 4};
    };
    require(boxes.shape() == shape_for(1) || boxes.shape() == shape_for(scores.extent(2)),
            "the boxes do not fit the scores");
    require(element_count(scores.shape()) > 0, "there are no boxes");
    boxes = cast(permute(boxes, {0, 2, 1, 3}), DType::f32);
    scores = cast(transposed(scores), DType::f32);
  }

  int64_t images() const { return scores.extent(0); }
  int64_t classes() const { return scores.extent(1); }
  int64_t count() const { return scores.extent(2); }

  void drop_unless(Value stays) { scores = select(stays, scores, scalar_like(scores, -kInfinity)); }
  void drop_class(int64_t number) {
    if (number >= 0) drop_unless(~equal(iota(*scores.builder, classes(), 1, 3), static_cast<double>(number)));
  }
  // Of equal scores, the earlier ones stay.
  void keep_best_of_each_class(int64_t most) {
    if (most <= 0 || most >= count()) return;
    const Value last = slice_axis(sorted_positions(scores, true, most), 2, most - 1, 1);
    const Value least = gather(scores, {last}, {0, 1, Gather::kIndexed}, last.shape());
    drop_unless(less(least, scores) |
                (equal(least, scores) & less_equal(iota(*scores.builder, count(), 2, 3), last)));
  }
};

struct Thresholds {
  double score, overlap;  // which a box must exceed, and must not
  int64_t most;           // detections in an image
  bool across_classes = false;
};

Value first_corner(Value boxes) { return slice_axis(boxes, 3, 0, 2); }
Value second_corner(Value boxes) { return slice_axis(boxes, 3, 2, 2); }

Value with_ordered_corners(Value boxes, double growth = 0) {
  const std::vector<Value> corners = {first_corner(boxes), second_corner(boxes)};
  return concat({map(Op::min, corners), map(Op::max, corners) + growth}, 3);
}

// The positions of the surviving scores within each image, as [image, room], followed by -1. `outlines` are
// the boxes as overlaps are measured.
Value survivors(const Candidates& all, Value outlines, const Thresholds& limits) {
  Builder& builder = *outlines.builder;
  const int64_t per_image = all.classes() * all.count();
  Shape rows = all.scores.shape();
  if (limits.across_classes) {
    outlines = broadcast(outlines, joined({rows, {4}}));
    rows = {all.images(), 1, per_image};
  } else if (outlines.extent(1) > 1) {
    rows = {all.images() * all.classes(), 1, all.count()};
  }
  const int64_t most = std::min(limits.most, rows[2]);
  const Value chosen =
      suppress(reshape(outlines, {rows[0], rows[2], 4}), reshape(all.scores, rows),
               builder.scalar(DType::f32, limits.score), builder.scalar(DType::f32, limits.overlap),
               builder.scalar(DType::i64, static_cast<double>(most)), most);

  // That is one list for all images, in which each image's run must be moved to a row of its own.
  const int64_t length = chosen.extent(0) - 1, room = length / all.images();
  const Value positions = slice_axis(chosen, 0, 0, length), numbers = iota(builder, length, 0, 1);
  const Value images = positions / static_cast<double>(per_image);
  const auto where_listed = [&](Value places) {
    return select(less(numbers, element_at(chosen, 0, length)), places, scalar_like(places, -1));
  };
  const Value counts = scatter(filled(builder, DType::i64, {all.images(), 1}, 0), where_listed(images),
                               filled(builder, DType::i64, {length, 1}, 1), Op::add);
  const Value starts = along_axis(scan(Op::add, counts, 0) - counts, 0, 1);
  const Value places = images * static_cast<double>(room) + numbers - take(starts, images, 0);
  const Value within_image = positions - images * static_cast<double>(per_image);
  return reshape(scatter(filled(builder, DType::i64, {length, 1}, -1), where_listed(places),
                         along_axis(within_image, 0, 2), std::nullopt),
                 {all.images(), room});
}

// Each tensor is [image, detection, ...], in the type of the node's scores. Unused detections are zeros.
class Detections {
 public:
  Detections(const OpNode& node, const Candidates& all, Value outlines, const Thresholds& limits)
      : all_(all), dtype_(node.input(1).dtype()) {
    require(limits.most > 0, "it must keep at least one box");
    positions_ = survivors(all, outlines, limits);
    positions_ = pad_axis(positions_, 1, 0, std::max<int64_t>(limits.most - positions_.extent(1), 0), -1);
    const Value ranking = select(is_used(), of_image(all.scores), scalar_like(all.scores, -kInfinity));
    const Value order = sorted_positions(ranking, true, limits.most);
    positions_ = gather(positions_, {order}, {0, Gather::kIndexed}, order.shape());
  }

  Value count() const { return reduce(Op::add, cast(is_used(), DType::i32), {1}); }
  Value scores() const { return cast(zero_unless(is_used(), of_image(all_.scores)), dtype_); }
  Value classes(double unused) const {
    return or_else(positions_ / static_cast<double>(all_.count()), unused);
  }
  // Among the boxes of an image, by class and then by box.
  Value box_numbers() const {
    const auto boxes = static_cast<double>(all_.boxes.extent(1) * all_.count());
    return or_else(map(Op::rem, {positions_, scalar_like(positions_, boxes)}), -1);
  }
  Value boxes(bool is_clipped = false) const {
    const Value boxes =
        gather(reshape(all_.boxes, {all_.images(), all_.boxes.extent(1) * all_.count(), 4}),
               {insert_axis(box_numbers(), 2)}, {0, Gather::kIndexed, 2}, joined({positions_.shape(), {4}}));
    return cast(zero_unless(insert_axis(is_used(), 2), is_clipped ? clamp(boxes, 0, 1) : boxes), dtype_);
  }

 private:
  Value is_used() const { return less(-1, positions_); }
  Value of_image(Value x) const {
    return gather(as_matrix(x, 1), {positions_}, {0, Gather::kIndexed}, positions_.shape());
  }
  Value or_else(Value x, double unused) const {
    return cast(select(is_used(), x, scalar_like(x, unused)), DType::i32);
  }

  Candidates all_;
  DType dtype_;
  Value positions_;
};

// The corners of boxes that may be centres and sizes, and may be relative to anchors.
Value decoded(const OpNode& node, Value boxes) {
  const int64_t coding = node.integer("box_coding", 0);
  require(coding == 0 || coding == 1, "box_coding must be 0 or 1");
  std::optional<Value> anchors = node.optional_input(2);
  if (anchors) {
    require_rank(*anchors, 3, "the anchors");
    require(anchors->extent(1) == boxes.extent(2) && anchors->extent(2) == 4,
            "the anchors do not fit the boxes");
    anchors = insert_axis(cast(*anchors, DType::f32), 1);
  }
  if (coding == 0) return anchors ? with_ordered_corners(boxes) + with_ordered_corners(*anchors) : boxes;
  Value centre = first_corner(boxes), size = second_corner(boxes);
  if (anchors) {
    centre = centre * second_corner(*anchors) + first_corner(*anchors);
    size = map(Op::exp, {size}) * second_corner(*anchors);
  }
  return concat({centre - size * 0.5, centre + size * 0.5}, 3);
}

Bindings efficient_nms(const OpNode& node) {
  Candidates all(node);
  all.boxes = decoded(node, all.boxes);
  if (node.flag("score_activation")) all.scores = 1.0 / (map(Op::exp, {-all.scores}) + 1);
  all.drop_class(node.integer("background_class", -1));
  // Here a number that equals a threshold has passed it.
  const auto just_below = [&](std::string_view name) -> double {
    const auto threshold = static_cast<float>(node.real(name, 0.5));
    return std::min(std::nextafter(threshold, -1.0F), threshold - std::numeric_limits<float>::min());
  };
  const Detections found(node, all, all.boxes,
                         {just_below("score_threshold"), just_below("iou_threshold"),
                          node.integer("max_output_boxes", 100), node.flag("class_agnostic")});
  return {found.count(), found.boxes(), found.scores(), found.classes(0)};
}

Bindings batched_nms(const OpNode& node) {
  for (const char* name : {"shareLocation", "numClasses", "scoreBits"}) node.ignore(name);
  Candidates all(node);
  all.drop_class(node.integer("backgroundLabelId", -1));
  all.keep_best_of_each_class(node.required<int64_t>("topK"));
  const bool is_normalized = node.flag("isNormalized", true);
  // To Caffe, a box in pixels includes those of both its corners.
  const double growth = node.flag("caffeSemantics", true) && !is_normalized ? 1 : 0;
  const Detections found(node, all, with_ordered_corners(all.boxes, growth),
                         {node.required<float>("scoreThreshold"), node.required<float>("iouThreshold"),
                          node.required<int64_t>("keepTopK")});
  return {found.count(), found.boxes(node.flag("clipBoxes", true) && is_normalized), found.scores(),
          cast(found.classes(-1), node.input(1).dtype())};
}

Bindings mmdeploy_batched_nms(const OpNode& node) {
  for (const char* name : {"num_classes", "return_index"}) node.ignore(name);
  Candidates all(node);
  all.drop_class(node.integer("background_label_id", -1));
  all.keep_best_of_each_class(node.integer("topk", -1));
  // A box whose corners are the wrong way round overlaps nothing.
  const Value first = first_corner(all.boxes);
  const Detections found(node, all, concat({first, map(Op::max, {first, second_corner(all.boxes)})}, 3),
                         {node.required<float>("score_threshold"), node.required<float>("iou_threshold"),
                          node.required<int64_t>("keep_topk")});
  const bool is_normalized = node.flag("is_normalized", true);
  const Value boxes = found.boxes(node.flag("clip_boxes", true) && is_normalized);
  return {concat({boxes, insert_axis(found.scores(), 2)}, 2), found.classes(-1), found.box_numbers()};
}

}  // namespace

OpTable plugin_detection_ops() {
  return {{"BatchedNMSDynamic_TRT", batched_nms},
          {"BatchedNMS_TRT", batched_nms},
          {"EfficientNMS_TRT", efficient_nms},
          {"TRTBatchedNMS", mmdeploy_batched_nms}};
}

}  // namespace outpace::onnx
