#include "runner.h"

#include <unistd.h>

#include <algorithm>

#include "arrays.h"
#include "torch.h"

namespace outpace::python {

// Python's handler of a signal only notes it. What it stands for, such as KeyboardInterrupt, is raised when
// the main thread asks.
Runner::Pooled::Pooled(const Engine& engine) : context(engine) {
  context.set_interrupt([this] {
    if (!poll && gettid() != getpid()) return false;
    const nb::gil_scoped_acquire acquired;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (poll) poll();
    return false;
  });
}

class Runner::Lease {
 public:
  // Takes the first idle context, so a single thread keeps to one.
  explicit Lease(Runner& runner) : runner_(runner) {
    const std::lock_guard lock(runner_.lock_);
    std::vector<std::unique_ptr<Pooled>>& pool = runner_.pool_;
    const auto idle = std::ranges::find_if(
        pool, [](const auto& one) { return one->holder == std::thread::id() && one->waiters == 0; });
    if (idle == pool.end() && !runner_.carried_to_.empty())
      throw Error(OUTPACE_BAD_INPUT, "the state is in use by another call. Give each thread its own.");
    pooled_ =
        (idle != pool.end() ? *idle : pool.emplace_back(std::make_unique<Pooled>(runner_.engine_))).get();
    pooled_->holder = std::this_thread::get_id();
  }
  // Waits for a given context, which needs the GIL to be released.
  Lease(Runner& runner, Pooled& wanted) : runner_(runner), pooled_(&wanted) {
    std::unique_lock lock(runner_.lock_);
    ++wanted.waiters;
    runner_.returned_.wait(lock, [&] { return wanted.holder == std::thread::id(); });
    --wanted.waiters;
    wanted.holder = std::this_thread::get_id();
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() {
    const std::lock_guard lock(runner_.lock_);
    pooled_->holder = {};
    if (pooled_->waiters > 0) runner_.returned_.notify_all();
  }

  Pooled* operator->() const { return pooled_; }

 private:
  Runner& runner_;
  Pooled* pooled_;
};

Runner::Runner(Engine engine)
    : engine_(std::move(engine)), is_carried_(outpace_engine_input_count(engine_.get())) {
  constexpr std::string_view kGpu = "cuda:";
  const std::string device = engine_.device();
  if (device.starts_with(kGpu)) gpu_ = std::stoi(device.substr(kGpu.size()));
  const nb::gil_scoped_release released;
  pool_.push_back(std::make_unique<Pooled>(engine_));
}

Runner::Runner(Engine engine, const std::vector<std::pair<std::string, std::string>>& links)
    : Runner(std::move(engine)) {
  Context& context = pool_[0]->context;
  if (links.empty()) context.carry();
  for (const auto& [output, input] : links) context.carry(output, input);
  for (size_t output = 0; output < outpace_engine_output_count(engine_.get()); ++output)
    carried_to_.push_back(context.carried_to(output));
  for (const int64_t input : carried_to_) {
    if (input >= 0) is_carried_[input] = true;
  }
}

void Runner::reset_state() { Lease(*this)->context.reset_state(); }

nb::object Runner::read_state(const std::string& input) {
  const Lease lease(*this);
  TensorView view;
  {
    const nb::gil_scoped_release released;
    view = lease->context.read_state(input);
  }
  return numpy_array(view, lease->context.take_output(0));
}

nb::object Runner::try_run(const nb::tuple& values) {
  std::vector<Input> inputs;
  inputs.reserve(values.size());
  const Torch* torch = nullptr;
  for (const nb::handle value : values) {
    if (!value.is_none() && is_numpy_array(value)) {
      std::optional<Input> input = read_array(value);
      if (!input) return nb::none();
      inputs.push_back(std::move(*input));
    } else if (value.is_none() && (inputs.size() >= is_carried_.size() || is_carried_[inputs.size()])) {
      inputs.push_back({.view = {.type = OUTPACE_UNDEFINED}});
    } else {
      torch = Torch::if_tensor(value);
      if (torch == nullptr) return nb::none();
      inputs.push_back(torch->read(value));
    }
  }
  return execute(inputs, torch, {}, {});
}

nb::object Runner::run(const nb::tuple& values, const nb::tuple& types, const StreamChoice& stream,
                       nb::handle poll) {
  std::vector<Input> inputs;
  const Torch* torch = nullptr;
  for (const nb::handle value : values) {
    if (value.is_none()) {
      inputs.push_back({.view = {.type = OUTPACE_UNDEFINED}});
    } else if (const Torch* found = Torch::if_tensor(value)) {
      inputs.push_back((torch = found)->read(value));
    } else {
      const auto type = static_cast<outpace_type>(nb::cast<int>(types[inputs.size()]));
      inputs.push_back(require_array(value, type));
    }
  }
  return execute(inputs, torch, stream, poll);
}

nb::list Runner::run_bound(const std::vector<Bound>& inputs, const std::vector<Bound>& outputs,
                           uintptr_t stream) {
  const auto views_of = [](const std::vector<Bound>& tensors) {
    TensorViews views;
    for (const auto& [address, type, on_gpu, shape] : tensors) {
      views.push_back({.data = reinterpret_cast<void*>(address),
                       .type = static_cast<outpace_type>(type),
                       .shape = shape,
                       .memory = on_gpu ? OUTPACE_CUDA : OUTPACE_HOST});
    }
    return views;
  };
  const Lease lease(*this);
  Context& context = lease->context;
  lease->poll = {};
  context.set_allocator(nullptr);
  TensorViews views;
  {
    const nb::gil_scoped_release released;
    views = context.enqueue(views_of(inputs), views_of(outputs), reinterpret_cast<void*>(stream));
    context.wait_for_runs();
  }
  nb::list results;
  for (size_t index = 0; index < views.size(); ++index) {
    if (std::get<0>(outputs[index]) != 0) {
      results.append(nb::none());
    } else if (views[index].memory == OUTPACE_CUDA) {
      results.append(device_array(
          views[index], {nb::int_(std::max<uintptr_t>(stream, 1)), context.take_output(index)}, gpu_));
    } else {
      results.append(numpy_array(views[index], context.take_output(index)));
    }
  }
  return results;
}

std::vector<std::vector<int64_t>> Runner::output_shapes() {
  TensorViews inputs;
  for (const outpace_port& port : engine_.inputs())
    inputs.push_back({.type = port.type, .shape = {port.shape, port.shape + std::max(port.rank, 0)}});
  const Lease lease(*this);
  lease->poll = {};
  const nb::gil_scoped_release released;
  std::vector<std::vector<int64_t>> shapes;
  for (const TensorView& output : lease->context.infer_outputs(inputs)) shapes.push_back(output.shape);
  return shapes;
}

// The context of a call that has returned may be in another thread's hands by now. One in this thread's own
// belongs to a call that is under way, as when a custom operator waits.
void Runner::wait() {
  const nb::gil_scoped_release released;
  std::vector<Pooled*> running;
  {
    const std::lock_guard lock(lock_);
    for (const std::unique_ptr<Pooled>& one : pool_) {
      if (one->may_be_running && one->holder != std::this_thread::get_id()) running.push_back(one.get());
    }
  }
  for (Pooled* one : running) {
    const Lease lease(*this, *one);
    lease->context.wait_for_runs();
    lease->may_be_running = false;
  }
}

// The input whose kind the outputs take: one on the GPU if there is any, and PyTorch's if there is a choice.
const Input* Runner::leader_among(const std::vector<Input>& inputs) const {
  const auto rank = [](const Input& input) { return (input.gpu >= 0 ? 2 : 0) + (input.tensor ? 1 : 0); };
  const Input* leader = nullptr;
  for (const Input& input : inputs) {
    if (input.gpu >= 0 && input.gpu != gpu_) {
      throw Error(OUTPACE_BAD_INPUT, "an input is on cuda:" + std::to_string(input.gpu) +
                                         ", but the engine runs on " + engine_.device() +
                                         ". Move one of them.");
    }
    if (leader == nullptr || rank(input) > rank(*leader)) leader = &input;
  }
  return leader;
}

nb::object Runner::execute(std::vector<Input>& inputs, const Torch* torch, StreamChoice stream,
                           nb::handle poll) {
  const Input* leader = leader_among(inputs);
  const bool on_gpu = leader != nullptr && leader->gpu >= 0;
  const bool for_torch = leader != nullptr && leader->tensor;
  if (on_gpu && for_torch) stream.handle = torch->current_stream(gpu_);
  TensorViews views;
  views.reserve(inputs.size());
  for (Input& input : inputs) {
    // Pinned memory would be read after the call has returned.
    stream.wait = stream.wait || (input.gpu < 0 && input.view.type != OUTPACE_UNDEFINED);
    views.push_back(std::move(input.view));
  }

  std::vector<nb::object> outputs(outpace_engine_output_count(engine_.get()));
  const auto allocate = [&](size_t index, const TensorView& output) {
    const nb::gil_scoped_acquire acquired;
    return torch->address_of(outputs[index] = torch->allocate(output, leader->tensor));
  };
  const Lease lease(*this);
  Context& context = lease->context;
  lease->poll = poll;
  context.set_allocator(for_torch ? Context::Allocator(std::cref(allocate)) : nullptr);
  if (on_gpu) lease->may_be_running = true;
  {
    const nb::gil_scoped_release released;
    views = on_gpu ? context.enqueue(views, {}, stream.handle) : context.run(views);
  }

  nb::list results;
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (!carried_to_.empty() && carried_to_[index] >= 0) continue;
    if (for_torch) {
      results.append(outputs[index]);
    } else if (on_gpu) {
      results.append(device_array(views[index], {stream.owner, context.take_output(index)}, gpu_));
    } else {
      results.append(numpy_array(views[index], context.take_output(index)));
    }
  }
  // Only now, since the wait can fail, and results that stayed in the context would outlive their stream.
  if (on_gpu && stream.wait) {
    const nb::gil_scoped_release released;
    context.wait_for_runs();
  }
  return nb::tuple(results);
}

}  // namespace outpace::python
