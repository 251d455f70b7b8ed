#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <tuple>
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
  // One with a single context, which feeds these outputs into these inputs, or with none the usual ones.
  Runner(Engine engine, const std::vector<std::pair<std::string, std::string>>& links);

  const Engine& engine() const { return engine_; }

  // The values of these two are as the C API's inputs, with None for an overridable one that keeps its
  // default or one that is left to the state. The outputs that the state carries are left out.

  // For NumPy's own types of array and for PyTorch's tensors. With anything else it returns None.
  nb::object try_run(const nb::tuple& values);
  // For values that `_arrays.prepare` has made readable, and with their types where it had to hide them.
  // `poll`, unless it is null, is called now and then during a long run, and raises to stop it.
  nb::object run(const nb::tuple& values, const nb::tuple& types, const StreamChoice& stream,
                 nb::handle poll);
  // Runs on memory that is given by address, type, whether it is on the GPU, and shape, and waits. Returns
  // None for each output with an address, and a new array for each other.
  using Bound = std::tuple<uintptr_t, int, bool, std::vector<int64_t>>;
  nb::list run_bound(const std::vector<Bound>& inputs, const std::vector<Bound>& outputs, uintptr_t stream);
  std::vector<std::vector<int64_t>> output_shapes();  // of a model whose inputs are fixed
  // For the calls that have returned.
  void wait();

  const std::vector<int64_t>& carried_to() const { return carried_to_; }  // by output; empty without a state
  void reset_state();
  nb::object read_state(const std::string& input);

 private:
  class Lease;

  struct Pooled {
    explicit Pooled(const Engine& engine);

    Context context;
    nb::handle poll;                           // of the call under way
    std::atomic<bool> may_be_running = false;  // on the GPU, for a call that did not wait

    // These two are guarded by the runner's lock.
    std::thread::id holder;
    int waiters = 0;  // for whom it is kept once its holder has returned it
  };

  nb::object execute(std::vector<Input>& inputs, const Torch* torch, StreamChoice stream, nb::handle poll);
  const Input* leader_among(const std::vector<Input>& inputs) const;

  Engine engine_;
  int gpu_ = -1;
  std::vector<int64_t> carried_to_;
  std::vector<bool> is_carried_;  // by input
  std::mutex lock_;
  std::condition_variable returned_;
  std::vector<std::unique_ptr<Pooled>> pool_;
};

}  // namespace outpace::python
