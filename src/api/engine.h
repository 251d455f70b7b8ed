#pragma once

#include <outpace/outpace.h>

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "base/read_log.h"
#include "engine/engine.h"
#include "engine/model_file.h"

namespace outpace::api {

// An outpace_port with the arrays that it points to. `info` must outlive it.
class Port {
 public:
  explicit Port(const onnx::ValueInfo& info);
  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;

  const outpace_port* get() const { return &port_; }

 private:
  Shape shape_;
  std::vector<const char*> symbols_;
  outpace_port port_;
};

// `chosen` may be null.
std::unique_ptr<outpace_engine> build(ModelFile model, const outpace_options* chosen);

}  // namespace outpace::api

// NOLINTNEXTLINE(readability-identifier-naming)
struct outpace_engine {
  std::shared_ptr<const outpace::Engine> engine;
  std::deque<outpace::api::Port> inputs, overridable_inputs, outputs;
  std::vector<std::string> notes, initializer_names;
  std::string device, precision;
  std::vector<const char*> keys, values;
  outpace_metadata metadata;
  std::vector<outpace::InputFile> onnx_files;  // that it was built from, which saving must not replace
};
