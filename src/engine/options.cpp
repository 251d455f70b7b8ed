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

Precision parse_precision(std::string_view text) {
  if (const auto precision = find_precision(text)) return *precision;
  std::vector<std::string> names;
  for (const Precision precision : kPrecisions) names.emplace_back(name_of(precision));
  fail(ErrorKind::bad_input, "unknown precision '{}'. {}", text, suggest_among(text, names));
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
  const std::string lower = lowercase(trimmed(text));
  if (lower == "scalar" || lower == "[]" || lower == "()") return {};
  std::string_view rest = lower;
  // Python writes a shape of one axis as (3,).
  if (is_bracketed(rest)) rest = rest.substr(1, rest.size() - (rest.ends_with(",)") ? 3 : 2));
  Shape shape;
  while (true) {
    const size_t end = rest.find_first_of("x,");
    const auto extent = parse_count(trimmed(rest.substr(0, end)));
    if (!extent) {
      fail(ErrorKind::bad_input,
           "'{}' is not a shape. Write a number for every extent, as in 1x3x224x224, or 'scalar'.{}", text,
           text.find('=') == text.npos ? "" : " A colon, not '=', follows the input's name.");
    }
    shape.push_back(*extent);
    if (end == std::string_view::npos) return shape;
    rest.remove_prefix(end + 1);
  }
}

std::vector<InputShapes> parse_shape_sets(const std::vector<std::string>& texts) {
  std::map<std::string, std::vector<Shape>> by_name;
  size_t set_count = 0;
  for (const std::string& text : texts) {
    const size_t colon = text.rfind(':');
    const bool named = colon != std::string::npos;
    std::vector<Shape>& shapes = by_name[named ? text.substr(0, colon) : ""];
    shapes.push_back(parse_shape(named ? text.substr(colon + 1) : text));
    set_count = std::max(set_count, shapes.size());
  }
  std::vector<InputShapes> sets(set_count);
  for (const auto& [name, shapes] : by_name) {
    if (shapes.size() != 1 && shapes.size() != set_count) {
      fail(ErrorKind::bad_input, "input '{}' is given {} shapes but another input {}. Give it one, or {}.",
           name, shapes.size(), set_count, set_count);
    }
    for (size_t i = 0; i < set_count; ++i) sets[i][name] = shapes[shapes.size() == 1 ? 0 : i];
  }
  return sets;
}

}  // namespace outpace
