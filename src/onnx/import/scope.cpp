#include "onnx/import/scope.h"

#include <algorithm>
#include <unordered_set>

namespace outpace::onnx {

const std::vector<std::pair<std::string, size_t>>& Schedule::last_reads() {
  if (!last_reads_.empty()) return last_reads_;
  std::unordered_set<std::string> seen;
  const auto add = [&](const std::string& name, size_t position) {
    if (seen.insert(name).second) last_reads_.emplace_back(name, position);
  };
  for (const ValueInfo& output : graph_.outputs) add(output.name, size());
  for (size_t position = size(); position-- > 0;) {
    for (const std::string& name : names_read_by((*this)[position])) add(name, position);
  }
  return last_reads_;
}

bool Schedule::reads(const std::string& name) {
  return std::ranges::any_of(last_reads(), [&](const auto& read) { return read.first == name; });
}

void Scope::move_to(size_t next) {
  position = next;
  live.reset();
}

const std::vector<Value>& Scope::live_values() {
  if (live) return *live;
  live.emplace();
  for (const auto& [name, last] : schedule->last_reads()) {
    if (last < position) break;
    const auto found = names.find(name);
    if (found == names.end()) continue;
    if (const auto* binding = std::get_if<Binding>(&found->second)) append_values(*binding, *live);
  }
  return *live;
}

}  // namespace outpace::onnx
