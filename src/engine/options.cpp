#include "engine/options.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "base/error.h"
#include "base/spelling.h"

namespace outpace {
namespace {

constexpr Precision kPrecisions[] = {Precision::fp32, Precision::tf32, Precision::fp16, Precision::bf16};

std::string_view trimmed(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

std::optional<int64_t> parse_count(std::string_view text) {
  int64_t count = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, count);
  if (error != std::errc() || stop != end || count < 0) return std::nullopt;
  return count;
}

bool is_bracketed(std::string_view text) {
  return (text.starts_with('[') && text.ends_with(']')) || (text.starts_with('(') && text.ends_with(')'));
}

// The lowest and the highest shape.
std::pair<Shape, Shape> parse_extents(std::string_view text) {
  const std::string lower = lowercase(trimmed(text));
  if (lower == "scalar" || lower == "[]" || lower == "()") return {};
  std::string_view rest = lower;
  // Python writes a shape of one axis as (3,).
  if (is_bracketed(rest)) rest = rest.substr(1, rest.size() - (rest.ends_with(",)") ? 3 : 2));
  Shape lowest, highest;
  while (true) {
    const size_t end = rest.find_first_of("x,");
    const std::string_view extent = rest.substr(0, end);
    const size_t dots = extent.find("..");
    const auto first = parse_count(trimmed(extent.substr(0, dots)));
    const auto last = dots == extent.npos ? first : parse_count(trimmed(extent.substr(dots + 2)));
    if (!first || !last) {
      fail(ErrorKind::bad_input,
           "'{}' is not a shape. Write a number for every extent, as in 1x3x224x224, or 'scalar'.{}", text,
           text.find('=') == text.npos ? "" : " A colon, not '=', follows the input's name.");
    }
    lowest.push_back(*first);
    highest.push_back(*last);
    if (end == std::string_view::npos) return {lowest, highest};
    rest.remove_prefix(end + 1);
  }
}

}  // namespace

std::string_view name_of(DeviceKind kind) {
  if (kind == DeviceKind::automatic) return "auto";
  return kind == DeviceKind::cpu ? "cpu" : "cuda";
}

TacticFilter filter_from_environment() {
  const std::string text = environment("OUTPACE_TACTIC");
  if (text.empty()) return {};
  return [text](int /*step*/, const std::string& tactic) { return tactic.find(text) != std::string::npos; };
}

DeviceChoice parse_device(std::string_view text) {
  const std::string name = lowercase(text);
  for (const DeviceKind kind : {DeviceKind::automatic, DeviceKind::cpu, DeviceKind::cuda}) {
    if (name == name_of(kind)) return {kind, 0};
  }
  constexpr std::string_view kPrefix = "cuda:";
  if (name.starts_with(kPrefix)) {
    const auto ordinal = parse_count(std::string_view(name).substr(kPrefix.size()));
    if (ordinal && *ordinal <= std::numeric_limits<int>::max()) {
      return {DeviceKind::cuda, static_cast<int>(*ordinal)};
    }
  }
  fail(ErrorKind::bad_input, "unknown device '{}'. Use auto, cpu, cuda, or cuda:N for GPU number N.", text);
}

std::optional<Precision> find_precision(std::string_view name) {
  for (const Precision precision : kPrecisions) {
    if (lowercase(name) == name_of(precision)) return precision;
  }
  return std::nullopt;
}

std::string_view name_of(Quantization type) { return type == Quantization::int8 ? "int8" : "fp8"; }

std::optional<Quantization> find_quantization(std::string_view name) {
  for (const Quantization type : {Quantization::int8, Quantization::fp8}) {
    if (lowercase(name) == name_of(type)) return type;
  }
  return std::nullopt;
}

void set_precision(std::string_view text, EngineOptions& options) {
  if (!find_precision(text) && !find_quantization(text)) {
    std::vector<std::string> names;
    for (const Precision precision : kPrecisions) names.emplace_back(name_of(precision));
    names.insert(names.end(), {"int8", "fp8"});
    fail(ErrorKind::bad_input, "unknown precision '{}'. {}", text, suggest_among(text, names));
  }
  options.precision = find_precision(text);
  options.quantization = find_quantization(text);
}

uint64_t parse_seed(std::string_view text) {
  uint64_t seed = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, seed);
  if (error != std::errc() || stop != end)
    fail(ErrorKind::bad_input, "a seed is a whole number from 0 to 2^64 - 1, not '{}'.", text);
  return seed;
}

Shape parse_shape(std::string_view text) {
  const auto [lowest, highest] = parse_extents(text);
  if (lowest != highest) fail(ErrorKind::bad_input, "'{}' is a range. Give one shape here.", text);
  return lowest;
}

std::vector<ShapeRange> parse_shape_ranges(const std::vector<std::string>& texts) {
  std::map<std::string, std::vector<std::pair<Shape, Shape>>> by_name;
  size_t set_count = 0;
  for (const std::string& text : texts) {
    const size_t colon = text.rfind(':');
    const bool named = colon != std::string::npos;
    auto& shapes = by_name[named ? text.substr(0, colon) : ""];
    shapes.push_back(parse_extents(named ? text.substr(colon + 1) : text));
    set_count = std::max(set_count, shapes.size());
  }
  std::vector<ShapeRange> sets(set_count);
  for (const auto& [name, shapes] : by_name) {
    if (shapes.size() != 1 && shapes.size() != set_count) {
      fail(ErrorKind::bad_input, "input '{}' is given {} shapes but another input {}. Give it one, or {}.",
           name, shapes.size(), set_count, set_count);
    }
    for (size_t i = 0; i < set_count; ++i)
      std::tie(sets[i].lowest[name], sets[i].highest[name]) = shapes[shapes.size() == 1 ? 0 : i];
  }
  return sets;
}

std::vector<InputShapes> parse_shape_sets(const std::vector<std::string>& texts) {
  std::vector<InputShapes> sets;
  for (const auto& [lowest, highest] : parse_shape_ranges(texts)) {
    if (lowest != highest) fail(ErrorKind::bad_input, "this command takes shapes, and no range of them.");
    sets.push_back(lowest);
  }
  return sets;
}

bool ShapeRange::holds(const InputShapes& shapes) const {
  return std::ranges::all_of(shapes, [&](const auto& named) {
    const auto& [name, shape] = named;
    return lowest.contains(name) && std::ranges::equal(lowest.at(name), shape, std::less_equal()) &&
           std::ranges::equal(shape, highest.at(name), std::less_equal());
  });
}

void declare(ShapeRange range, EngineOptions& options) {
  for (const auto& [name, lowest] : range.lowest) {
    if (!std::ranges::equal(lowest, range.highest.at(name), std::less_equal())) {
      fail(ErrorKind::bad_input, "the range from {} to {} holds no shape. Give its lower end first.",
           to_string(lowest), to_string(range.highest.at(name)));
    }
  }
  if (range.lowest == range.highest) {
    options.shapes.push_back(std::move(range.lowest));
  } else {
    options.ranges.push_back(std::move(range));
  }
}

std::string range_text(const Shape& lowest, const Shape& highest) {
  if (lowest.empty()) return to_string(lowest);
  std::string text;
  for (size_t axis = 0; axis < lowest.size(); ++axis) {
    text += fmt::format("{}{}", axis > 0 ? "x" : "", lowest[axis]);
    if (highest[axis] != lowest[axis]) text += fmt::format("..{}", highest[axis]);
  }
  return text;
}

}  // namespace outpace
