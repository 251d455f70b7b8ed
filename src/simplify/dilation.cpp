#include <algorithm>

#include "base/error.h"
#include "base/ranges.h"
#include "onnx/import/importer.h"
#include "simplify/rules.h"

// TensorFlow writes a dilated convolution as a plain one between a shuffle of pixels into the batch and the
// shuffle back. Converters spell those in many ways, so they are recognized by what they do to the elements.
namespace outpace::onnx::simplify {
namespace {

constexpr size_t kLongestShuffle = 8;  // nodes
// Stands for an open batch extent. No shuffle can split a prime, so one that fits it fits every batch.
constexpr int64_t kOpenBatch = 1009;

// The order in which a view visits a dense tensor: an extent and a stride for each of its nested loops.
using Walk = std::vector<std::pair<int64_t, int64_t>>;

struct Shuffled {
  Shape shape;
  Walk walk;

  static Shuffled dense(const Shape& shape) { return {shape, {{element_count(shape), 1}}}; }
  Shuffled reshaped(const Shape& target) const { return {target, walk}; }
  bool operator==(const Shuffled& other) const {
    return !walk.empty() && shape == other.shape && walk == other.walk;
  }

  // The walk is empty if an axis does not consist of whole loops.
  Shuffled transposed(const Axes& order) const {
    Shuffled result{permuted(shape, order)};
    std::vector<Walk> by_axis(shape.size());
    Walk rest = walk;
    for (size_t axis = shape.size(); axis-- > 0;) {
      for (int64_t needed = shape[axis]; needed > 1;) {
        const int64_t taken = rest.empty() ? 0 : std::min(needed, rest.back().first);
        if (taken == 0 || needed % taken != 0 || rest.back().first % taken != 0) return result;
        by_axis[axis].emplace(by_axis[axis].begin(), taken, rest.back().second);
        rest.back() = {rest.back().first / taken, rest.back().second * taken};
        if (rest.back().first == 1) rest.pop_back();
        needed /= taken;
      }
    }
    for (const int axis : order) {
      for (auto [extent, stride] : by_axis[axis]) {
        if (!result.walk.empty() && result.walk.back().second == extent * stride) {
          extent *= result.walk.back().first;
          result.walk.pop_back();
        }
        result.walk.emplace_back(extent, stride);
      }
    }
    return result;
  }
};

bool is_shuffle_step(const SourceNode* node) {
  return (only_reshapes(node) || is_op(node, {"Transpose", "SpaceToDepth", "DepthToSpace"})) &&
         !node->inputs.empty();
}

// Applies a node to `view`, by way of the importer's reshapes and permutations. Gives an empty walk if it
// cannot.
Shuffled after_step(const Editor& editor, const SourceNode& node, Shuffled view) {
  Source source{.opsets = {{"", editor.opset()}}};
  source.graph = {"", {node}, {}, {{node.inputs[0], ElementType::f32}}, {{node.outputs[0]}}};
  if (const auto& second = editor.operand(node, 1).stored) {
    source.graph.initializers.emplace_back(*second).name = node.inputs[1];
  }
  try {
    for (const Node& step : import_model(source, {{node.inputs[0], view.shape}}).nodes) {
      if (step.kind == Kind::reshape) view = view.reshaped(step.shape);
      if (step.kind == Kind::permute) view = view.transposed(step.as<Permute>().order);
    }
    return view;
  } catch (const Error&) {
    return {};
  }
}

// Images [N, C, H, W] as [N, rows, columns] in some `batch_order` by [C, H / rows, W / columns].
struct Phases {
  int64_t images, rows, columns;
  Axes batch_order;

  Shuffled split(const Shuffled& view) const {
    const Shape& whole = view.shape;
    const Shape phase = {images * rows * columns, whole[1], whole[2] / rows, whole[3] / columns};
    return view.reshaped({images, whole[1], phase[2], rows, phase[3], columns})
        .transposed({batch_order[0], batch_order[1], batch_order[2], 1, 2, 4})
        .reshaped(phase);
  }
};

// A value and the order that transposes between it and [N, C, H, W].
struct ShuffleEnd {
  std::string name;
  Axes order = {0, 1, 2, 3};
};

// Finds the order of `start`, and the phases, for which a dense tensor of `shape` becomes `actual`.
std::optional<Phases> find_phases(const Shape& shape, const Shuffled& actual, ShuffleEnd& start) {
  do {
    const Shuffled images = Shuffled::dense(shape).transposed(start.order);
    const Shape &whole = images.shape, &phase = actual.shape;
    if (whole[1] != phase[1] || whole[2] % phase[2] != 0 || whole[3] % phase[3] != 0) continue;
    Phases phases{whole[0], whole[2] / phase[2], whole[3] / phase[3], {0, 3, 5}};
    do {
      if (phases.rows * phases.columns > 1 && phases.split(images) == actual) return phases;
    } while (std::ranges::next_permutation(phases.batch_order).found);
  } while (std::ranges::next_permutation(start.order).found);
  return std::nullopt;
}

// Follows the readers of `conv` to a value that holds the whole images, of shape `whole`, again.
std::optional<ShuffleEnd> find_rejoined(const Editor& editor, const SourceNode& conv, const Phases& phases,
                                        const Shape& whole) {
  Shuffled view = phases.split(Shuffled::dense(whole));
  const SourceNode* step = &conv;
  for (size_t count = 0; count < kLongestShuffle; ++count) {
    step = editor.sole_reader(step->outputs[0]);
    if (!is_shuffle_step(step)) break;
    view = after_step(editor, *step, view);
    ShuffleEnd end{step->outputs[0]};
    do {
      if (Shuffled::dense(whole).transposed(end.order) == view) return end;
    } while (std::ranges::next_permutation(end.order).found);
  }
  return std::nullopt;
}

// Tries the shuffle of `steps`, the last of which feeds `conv`.
bool dilate(Editor& editor, const SourceNode& conv, const std::vector<const SourceNode*>& steps) {
  ShuffleEnd start{steps.front()->inputs[0]};
  const Shape shape = transformed(editor.fact(start.name).dims.value_or(Dims{}),
                                  [](const Dim& dim) { return dim.is_fixed() ? dim.extent : kOpenBatch; });
  const auto open = std::ranges::count(shape, kOpenBatch);
  if (shape.size() != 4 || open > 1 || element_count(shape) == 0) return false;
  Shuffled view = Shuffled::dense(shape);
  for (const SourceNode* step : steps) view = after_step(editor, *step, view);
  const std::optional<Phases> phases =
      view.shape.size() == 4 ? find_phases(shape, view, start) : std::nullopt;
  if (!phases || (open == 1 && phases->images != kOpenBatch)) return false;

  const Shape taps = *editor.operand(conv, 1).shape(), rates = {phases->rows, phases->columns};
  Shape dilations = attribute_or(conv, "dilations", Shape{1, 1}), pads = attribute_or(conv, "pads", Shape(4));
  if (dilations.size() != 2 || pads.size() != 4) return false;
  Shape whole = {phases->images, taps[0]};
  for (const int axis : {0, 1}) {
    for (int64_t* amount : {&dilations[axis], &pads[axis], &pads[axis + 2]}) *amount *= rates[axis];
    whole.push_back(view.shape[axis + 2] * rates[axis] + pads[axis] + pads[axis + 2] -
                    (taps[axis + 2] - 1) * dilations[axis]);
  }
  const auto end = std::ranges::min(whole) > 0 ? find_rejoined(editor, conv, *phases, whole) : std::nullopt;
  if (!end) return false;

  SourceNode dilated = conv;
  dilated.inputs[0] = add_transpose(editor, start.name, Shape(start.order.begin(), start.order.end()));
  dilated.attributes.erase("auto_pad");
  dilated.attributes["dilations"] = dilations;
  dilated.attributes["pads"] = pads;
  return editor.replace(
      end->name, add_transpose(editor, editor.add(dilated), Shape(end->order.begin(), end->order.end())));
}

}  // namespace

bool recover_dilation(Editor& editor, const SourceNode& node) {
  if (!is_op(&node, {"Conv"}) || editor.operand(node, 1).shape().value_or(Shape{}).size() != 4 ||
      attribute_or(node, "strides", Shape{1, 1}) != Shape{1, 1} ||
      attribute_or<std::string>(node, "auto_pad", "").starts_with("SAME")) {
    return false;
  }
  std::vector<const SourceNode*> steps;
  for (const SourceNode* step = editor.producer(node.inputs[0]);
       is_shuffle_step(step) && steps.size() < kLongestShuffle; step = editor.producer(step->inputs[0])) {
    steps.insert(steps.begin(), step);
    if (dilate(editor, node, steps)) return true;
  }
  return false;
}

}  // namespace outpace::onnx::simplify
