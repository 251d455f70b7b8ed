#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "types.h"

namespace outpace::python {

class Torch;

// How to run on a GPU for tensors that are not PyTorch's.
struct StreamChoice {
  void* handle = nullptr;
  nb::object owner;
  bool wait = false;
};

// Runs an engine for any number of Python's threads, each in a context from a pool.
class Runner {
 public:
  explicit Runner(Engine engine);

  const Engine& engine() const { return engine_; }

  // The values of these two are as the C API's inputs, with None for an overridable one that keeps its
  // default.

  // For NumPy's own types of array and for PyTorch's tensors. With anything else it returns None.
  nb::object try_run(const nb::tuple& values);
  // For values that `_arrays.prepare` has made readable, and with their types where it had to hide them.
  // `poll`, unless it is null, is called now and then during a long run, and raises to stop it.
  nb::object run(const nb::tuple& values, const nb::tuple& types, const StreamChoice& stream,
                 nb::handle poll);
  // For the calls that have returned.
  void wait();

 private:
  class Lease;

  struct Pooled {
    explicit Pooled(const Engine& engine);

    nb::handle poll;  // of the call under way
    // The context waits in the stream of its last call on the GPU, or in that of a later one that failed.
    std::vector<nb::object> stream_owners;
    Context context;
  };

  nb::object execute(std::vector<Input>& inputs, const Torch* torch, StreamChoice stream, nb::handle poll);
  const Input* leader_among(const std::vector<Input>& inputs) const;

  Engine engine_;
  int gpu_ = -1;
  std::mutex lock_;
  std::vector<std::unique_ptr<Pooled>> idle_;
};

}  // namespace outpace::python
