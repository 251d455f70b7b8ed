#include "engine/segment_store.h"

#include <fmt/core.h>

#include "base/hash.h"

namespace outpace {
namespace {

constexpr size_t kRecentStages = 1 << 16;

int64_t bytes_of(const onnx::Wiring& wiring) {
  auto bytes = static_cast<int64_t>(wiring.inputs.size() * sizeof(onnx::SegmentInput) +
                                    (wiring.outputs.size() + wiring.released.size()) * sizeof(onnx::Slot));
  for (const onnx::SegmentInput& input : wiring.inputs) bytes += input.known ? input.known->byte_size() : 0;
  return bytes;
}

}  // namespace

Path::Path(const InputShapes& shapes) {
  for (const auto& [name, shape] : shapes)
    key_ += fmt::format("{} {} {} ", name.size(), name, to_string(shape));
  key_ = digest(key_);
}

void Path::extend(const onnx::Answers& answers) {
  for (const Tensor& answer : answers) key_.append(answer.data<char>(), answer.byte_size());
  key_ = digest(key_);
}

SegmentStore::SegmentStore(const onnx::Source& source)
    : source_(source), stages_(kRecentStages), recent_(kRecentPrograms) {}

std::shared_ptr<const Stage> SegmentStore::find_stage(const Path& path) {
  const std::lock_guard lock(lock_);
  const auto* found = stages_.find(path.key());
  return found != nullptr ? *found : nullptr;
}

std::shared_ptr<const Stage> SegmentStore::add_stage(const Path& path, const onnx::Segment& segment) {
  std::call_once(keys_made_, [&] { keys_.emplace(source_); });
  auto stage = std::make_shared<const Stage>(
      Stage{segment.wiring, segment.graph.outputs.empty() ? "" : keys_->of(segment.graph)});
  const std::lock_guard lock(lock_);
  stages_.insert(path.key(), stage, bytes_of(stage->wiring));
  return stage;
}

std::shared_ptr<const Program> SegmentStore::find_program(const std::string& key) {
  const std::lock_guard lock(lock_);
  if (const auto kept = kept_.find(key); kept != kept_.end()) return kept->second;
  const auto* found = recent_.find(key);
  return found != nullptr ? *found : nullptr;
}

void SegmentStore::add_program(const std::string& key, std::shared_ptr<const Program> program) {
  const int64_t bytes = bytes_to_keep(program.get());
  const std::lock_guard lock(lock_);
  recent_.insert(key, std::move(program), bytes);
}

void SegmentStore::keep_program(const std::string& key, std::shared_ptr<const Program> program) {
  const std::lock_guard lock(lock_);
  kept_[key] = std::move(program);
}

}  // namespace outpace
