#include "engine/segment_store.h"

#include "ir/custom_call.h"

namespace outpace {
namespace {

int64_t bytes_of(const onnx::Wiring& wiring) {
  auto bytes = static_cast<int64_t>(wiring.inputs.size() * sizeof(onnx::SegmentInput) +
                                    (wiring.outputs.size() + wiring.released.size()) * sizeof(onnx::Slot));
  for (const onnx::SegmentInput& input : wiring.inputs) bytes += input.known ? input.known->byte_size() : 0;
  return bytes + (wiring.sizes
                      ? std::ssize(wiring.sizes->formulas) * static_cast<int64_t>(sizeof(onnx::Formula))
                      : 0);
}

}  // namespace

Path next_path(const Path& path, const onnx::Wiring& wiring, const onnx::Answers& answers,
               const onnx::Padding* padding) {
  FingerprintWriter writer;
  writer.write(path);
  for (size_t index = 0; index < answers.size(); ++index) {
    const onnx::Reading::Use use = wiring.readings[index].use;
    if (use == onnx::Reading::Use::value) writer.write(answers[index]);
    if (use != onnx::Reading::Use::size) continue;
    for (const int64_t size : answers[index].integers()) writer.write(padding->ladder.bucket_of(size));
  }
  return writer.finish();
}

int64_t bytes_to_keep(const Program& program) {
  constexpr int64_t kBytesOfAStep = 16 << 10;
  return program.summary().weight_bytes_prepared + kBytesOfAStep * std::ssize(program.plan().steps);
}

std::optional<Segment> SegmentStore::find(const Path& path) {
  const std::lock_guard lock(lock_);
  const auto* found = paths_.find(path);
  if (found == nullptr) return std::nullopt;
  const auto& [wiring, key] = *found;
  Segment segment{wiring, key ? find_program(*key) : nullptr};
  return segment.program || !key ? std::optional(std::move(segment)) : std::nullopt;
}

ProgramKey SegmentStore::add_path(const Path& path, const onnx::ImportedSegment& segment) {
  const auto& [nodes, inputs, outputs, origins] = segment.graph;
  const ProgramKey key =
      outputs.empty() ? ProgramKey()
                      : fingerprint_of(nodes, inputs, outputs, origins, segment.checks, segment.output_sizes);
  const std::lock_guard lock(lock_);
  auto& entry =
      paths_.insert(path, {std::make_shared<onnx::Wiring>(segment.wiring), key}, bytes_of(segment.wiring));
  return entry.second = key;
}

std::optional<std::string> SegmentStore::find_obstacle(const Path& path) {
  const std::lock_guard lock(lock_);
  const std::string* found = obstacles_.find(path);
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

void SegmentStore::add_obstacle(const Path& path, std::string reason) {
  const std::lock_guard lock(lock_);
  obstacles_.insert(path, std::move(reason));
}

std::shared_ptr<const Program> SegmentStore::find_program(const Fingerprint& key) {
  const std::lock_guard lock(lock_);
  if (const auto declared = declared_.find(key); declared != declared_.end()) return declared->second;
  const auto* found = recent_.find(key);
  return found != nullptr ? *found : nullptr;
}

void SegmentStore::add_program(const Fingerprint& key, std::shared_ptr<const Program> program,
                               bool is_declared) {
  const int64_t bytes = bytes_to_keep(*program);
  const std::lock_guard lock(lock_);
  if (is_declared) {
    declared_[key] = std::move(program);
  } else {
    recent_.insert(key, std::move(program), bytes);
  }
}

}  // namespace outpace
