#include "engine/custom_operators.h"

#include <algorithm>

#include "base/spelling.h"
#include "onnx/import/custom_operators.h"

namespace outpace {

std::set<std::string> custom_operator_names(const onnx::Source& source) {
  std::set<std::string> names;
  for (const auto& [name, definition] : onnx::custom_operators_used(source)) names.insert(name);
  return names;
}

bool runs_on_host(const onnx::Source& source) {
  return std::ranges::all_of(onnx::custom_operators_used(source),
                             [](const auto& entry) { return entry.second->runs_on_host; });
}

void require_custom_operators(const onnx::Source& source, const std::set<std::string>& saved) {
  std::vector<std::string> missing;
  std::ranges::set_difference(saved, custom_operator_names(source), std::back_inserter(missing));
  if (missing.empty()) return;
  fail(ErrorKind::unsupported,
       "the engine needs {} that it was not given: {}. An engine file does not hold their code, so supply it "
       "as when the engine was built, as with --plugin FILE.",
       counted(missing.size(), "custom operator"), joined(missing));
}

}  // namespace outpace
