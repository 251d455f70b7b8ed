#pragma once

#include <outpace/outpace.h>

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "base/mappings.h"
#include "engine/engine.h"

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

}  // namespace outpace::api

// NOLINTNEXTLINE(readability-identifier-naming)
struct outpace_engine {
  std::shared_ptr<const outpace::Engine> engine;
  std::deque<outpace::api::Port> inputs, overridable_inputs, outputs;
  std::vector<std::string> notes, initializer_names;
  std::string device, precision;
  outpace::FileWatch files_of_weights;
  bool runs_read_weights = true;  // on the host, to compute or to plan
};
