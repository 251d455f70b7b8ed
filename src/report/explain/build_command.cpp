#include "report/explain/build_command.h"

#include "base/error.h"
#include "base/ranges.h"
#include "base/spelling.h"

namespace outpace {

std::string shell_line(const std::vector<std::string>& words) {
  const auto quoted = [](const std::string& word) {
    constexpr std::string_view kPlain =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:";
    if (!word.empty() && word.find_first_not_of(kPlain) == std::string::npos) return word;
    std::string text = "'";
    for (const char letter : word) text += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
    return text + "'";
  };
  return joined(transformed(words, quoted), " ");
}

std::vector<std::string> arguments_for(const EngineOptions& options) {
  std::vector<std::string> words;
  const auto add = [&](const char* option, const std::string& value) {
    words.insert(words.end(), {option, value});
  };
  if (options.device.kind == DeviceKind::cpu) add("--device", "cpu");
  if (options.device.ordinal > 0) add("--device", fmt::format("cuda:{}", options.device.ordinal));
  add("--precision", std::string(options.quantization ? name_of(*options.quantization)
                                                      : name_of(options.precision.value())));
  for (const InputShapes& shapes : options.shapes) {
    for (const auto& [name, shape] : shapes) add("--shape", name + ":" + to_string(shape));
  }
  for (const ShapeRange& range : options.ranges) {
    for (const auto& [name, lowest] : range.lowest)
      add("--shape", name + ":" + range_text(lowest, range.highest.at(name)));
  }
  for (const std::string& pin : options.float32.pinned) add("--keep-fp32", pin);
  if (!options.disabled.empty())
    add("--disable", joined({options.disabled.begin(), options.disabled.end()}, ","));
  if (!options.check_precision) words.emplace_back("--no-check");
  return words;
}

}  // namespace outpace
