// Outpace's C API with ownership and exceptions, in C++17. outpace.h documents each call.
#pragma once

#include <outpace/outpace.h>

#include <exception>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace outpace {
inline namespace v1 {

class Error : public std::runtime_error {
 public:
  Error(outpace_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  outpace_status status() const { return status_; }

 private:
  outpace_status status_;
};

inline void check(outpace_status status) {
  if (status != OUTPACE_OK) throw Error(status, outpace_last_error());
}

// A view of an array. It owns its shape and strides, but not its data.
struct TensorView {
  const void* data = nullptr;  // written to, if the view is given as an output
  outpace_type type = OUTPACE_FLOAT32;
  std::vector<int64_t> shape = {};
  outpace_memory memory = OUTPACE_HOST;
  std::vector<int64_t> strides = {};  // empty for dense and row-major

  static TensorView of(const outpace_tensor& tensor) {
    TensorView view{tensor.data, tensor.type, {tensor.shape, tensor.shape + tensor.rank}, tensor.memory};
    if (tensor.strides != nullptr) view.strides.assign(tensor.strides, tensor.strides + tensor.rank);
    return view;
  }

  outpace_tensor get() const {
    if (!strides.empty() && strides.size() != shape.size()) {
      throw Error(OUTPACE_BAD_INPUT, "a tensor needs a stride for each axis, or none");
    }
    const int64_t* steps = strides.empty() ? nullptr : strides.data();
    return {const_cast<void*>(data), type, memory, shape.size(), shape.data(), steps};
  }

  size_t size() const {
    size_t count = 1;
    for (const int64_t extent : shape) count *= static_cast<size_t>(extent);
    return count;
  }
  size_t byte_size() const { return size() * outpace_type_size(type); }
};

using TensorViews = std::vector<TensorView>;

// Returns true, or throws, to stop a long build or run.
using Interrupt = std::function<bool()>;

namespace detail {

template <typename Object>
using Handle = std::unique_ptr<Object, void (*)(Object*)>;

template <typename Object, typename Create>
Handle<Object> make(void (*destroy)(Object*), Create create) {
  Object* object = nullptr;
  check(create(&object));
  return {object, destroy};
}

// Carries an exception around the C code that calls `function`.
template <typename Function>
struct Callback {
  Function function;
  std::exception_ptr failure = nullptr;

  void rethrow() {
    if (failure) std::rethrow_exception(std::exchange(failure, nullptr));
  }
};

inline int ask_for_interrupt(void* user) {
  Callback<Interrupt>& interrupt = *static_cast<Callback<Interrupt>*>(user);
  try {
    return interrupt.function() ? 1 : 0;
  } catch (...) {
    interrupt.failure = std::current_exception();
    return 1;
  }
}

inline std::vector<outpace_tensor> unwrapped(const TensorViews& views) {
  std::vector<outpace_tensor> tensors;
  tensors.reserve(views.size());
  for (const TensorView& view : views) tensors.push_back(view.get());
  return tensors;
}

}  // namespace detail

class Options {
 public:
  // Returns false, or throws, to cancel the build.
  using Progress = std::function<bool(std::string_view phase, int done, int total)>;

  Options& device(const std::string& name) { return set(outpace_options_set_device(get(), name.c_str())); }
  Options& precision(const std::string& name) {
    return set(outpace_options_set_precision(get(), name.c_str()));
  }
  Options& max_error(double error) { return set(outpace_options_set_max_error(get(), error)); }
  Options& threads(int count) { return set(outpace_options_set_threads(get(), count)); }
  Options& tuning(bool tune) { return set(outpace_options_set_tuning(get(), tune ? 1 : 0)); }
  Options& seed(uint64_t number) { return set(outpace_options_set_seed(get(), number)); }
  Options& cache_folder(const char* folder) { return set(outpace_options_set_cache_folder(get(), folder)); }
  Options& data_folder(const char* folder) { return set(outpace_options_set_data_folder(get(), folder)); }
  Options& shape(const std::string& input, const std::vector<int64_t>& extents, size_t set_number = 0) {
    return set(outpace_options_set_shape(get(), set_number, input.c_str(), extents.data(), extents.size()));
  }
  Options& shape_range(const std::string& input, const std::vector<int64_t>& lowest,
                       const std::vector<int64_t>& highest, size_t set_number = 0) {
    if (lowest.size() != highest.size()) throw Error(OUTPACE_BAD_INPUT, "the ends of a range differ in rank");
    return set(outpace_options_set_shape_range(get(), set_number, input.c_str(), lowest.data(),
                                               highest.data(), lowest.size()));
  }
  Options& plan_memory(size_t bytes) { return set(outpace_options_set_plan_memory(get(), bytes)); }
  Options& disable(const std::string& name) { return set(outpace_options_disable(get(), name.c_str())); }
  Options& precision_check(bool on) { return set(outpace_options_set_precision_check(get(), on ? 1 : 0)); }
  Options& pin(const std::string& pattern) { return set(outpace_options_pin(get(), pattern.c_str())); }
  Options& sample(const std::string& input, const TensorView& view, size_t sample_number = 0) {
    const outpace_tensor tensor = view.get();
    return set(outpace_options_add_sample(get(), sample_number, input.c_str(), &tensor));
  }
  Options& initializer(const std::string& name, const TensorView& view) {
    const outpace_tensor tensor = view.get();
    return set(outpace_options_set_initializer(get(), name.c_str(), &tensor));
  }
  Options& weights(const std::string& path) { return set(outpace_options_add_weights(get(), path.c_str())); }
  Options& input_format(const std::string& name, const std::string& format) {
    return set(outpace_options_set_input_format(get(), name.c_str(), format.c_str()));
  }
  Options& output_format(const std::string& name, const std::string& format) {
    return set(outpace_options_set_output_format(get(), name.c_str(), format.c_str()));
  }
  Options& pixel_scaling(double white, const std::vector<double>& means,
                         const std::vector<double>& deviations) {
    if (means.size() != deviations.size()) throw Error(OUTPACE_BAD_INPUT, "each mean needs a deviation");
    return set(
        outpace_options_set_pixel_scaling(get(), white, means.data(), deviations.data(), means.size()));
  }
  // outpace/operator.hpp makes a definition from C++ functions.
  Options& custom_operator(const outpace_operator& definition) {
    return set(outpace_options_add_operator(get(), &definition));
  }
  Options& plugin(const std::string& path) { return set(outpace_options_add_plugin(get(), path.c_str())); }
  Options& progress(Progress function) {
    progress_->function = std::move(function);
    return set(outpace_options_set_progress(get(), progress_->function ? report : nullptr, progress_.get()));
  }
  Options& interrupt(Interrupt function) {
    interrupt_->function = std::move(function);
    return set(outpace_options_set_interrupt(
        get(), interrupt_->function ? detail::ask_for_interrupt : nullptr, interrupt_.get()));
  }

  outpace_options* get() const { return handle_.get(); }

 private:
  friend class Engine;
  using Reporter = detail::Callback<Progress>;

  static int report(void* user, const char* phase, int done, int total) {
    Reporter& reporter = *static_cast<Reporter*>(user);
    try {
      return reporter.function(phase, done, total) ? 0 : 1;
    } catch (...) {
      reporter.failure = std::current_exception();
      return 1;
    }
  }
  Options& set(outpace_status status) {
    check(status);
    return *this;
  }

  detail::Handle<outpace_options> handle_ = detail::make(outpace_options_destroy, outpace_options_create);
  std::unique_ptr<Reporter> progress_ = std::make_unique<Reporter>();
  std::unique_ptr<detail::Callback<Interrupt>> interrupt_ = std::make_unique<detail::Callback<Interrupt>>();
};

// Copies share the engine.
class Engine {
 public:
  static Engine from_file(const std::string& path, const Options& options = {}) {
    return {options,
            [&](auto engine) { return outpace_engine_from_file(path.c_str(), options.get(), engine); }};
  }
  static Engine from_memory(std::string_view bytes, const Options& options = {},
                            const char* folder = nullptr) {
    return {options, [&](auto engine) {
              return outpace_engine_from_memory(bytes.data(), bytes.size(), folder, options.get(), engine);
            }};
  }

  Engine refit(const Options& options) const {
    return {options, [&](auto engine) { return outpace_engine_refit(get(), options.get(), engine); }};
  }

  void save(const std::string& path) const { check(outpace_engine_save(get(), path.c_str())); }
  std::string to_bytes() const {
    std::string bytes;
    const auto append = [](void* all, const void* piece, size_t size) {
      static_cast<std::string*>(all)->append(static_cast<const char*>(piece), size);
      return 0;
    };
    check(outpace_engine_write(get(), append, &bytes));
    return bytes;
  }

  std::vector<outpace_port> inputs() const { return ports(outpace_engine_input); }
  std::vector<outpace_port> overridable_inputs() const { return ports(outpace_engine_overridable_input); }
  std::vector<outpace_port> outputs() const { return ports(outpace_engine_output); }
  const outpace_metadata& metadata() const { return *outpace_engine_metadata(get()); }
  std::string device() const { return outpace_engine_device(get()); }
  std::string precision() const { return outpace_engine_precision(get()); }
  int64_t counter(outpace_counter which) const { return outpace_engine_counter(get(), which); }
  std::vector<std::string> notes() const { return texts(outpace_engine_note); }
  std::vector<std::string> initializer_names() const { return texts(outpace_engine_initializer_name); }

  outpace_engine* get() const { return handle_.get(); }

 private:
  template <typename Create>
  Engine(const Options& options, Create create)
      : handle_(detail::make(outpace_engine_destroy, [&](outpace_engine** engine) {
          const outpace_status status = create(engine);
          if (status != OUTPACE_OK) options.progress_->rethrow();
          if (status != OUTPACE_OK) options.interrupt_->rethrow();
          return status;
        })) {}

  std::vector<outpace_port> ports(const outpace_port* (*port_at)(const outpace_engine*, size_t)) const {
    std::vector<outpace_port> ports;
    while (const outpace_port* port = port_at(get(), ports.size())) ports.push_back(*port);
    return ports;
  }

  std::vector<std::string> texts(const char* (*text_at)(const outpace_engine*, size_t)) const {
    std::vector<std::string> texts;
    while (const char* text = text_at(get(), texts.size())) texts.emplace_back(text);
    return texts;
  }

  std::shared_ptr<outpace_engine> handle_;
};

class Buffer {
 public:
  explicit Buffer(detail::Handle<outpace_buffer> handle) : handle_(std::move(handle)) {}
  void share(void* stream) { check(outpace_buffer_share(handle_.get(), stream)); }

 private:
  detail::Handle<outpace_buffer> handle_;
};

class Checksum {
 public:
  Checksum(int gpu, const std::vector<const void*>& starts, const std::vector<size_t>& sizes)
      : handle_(detail::make(outpace_checksum_destroy, [&](auto checksum) {
          if (starts.size() != sizes.size()) throw Error(OUTPACE_BAD_INPUT, "each address needs a size");
          return outpace_checksum_create(gpu, starts.data(), sizes.data(), starts.size(), checksum);
        })) {}

  void start(void* stream) { check(outpace_checksum_start(handle_.get(), stream)); }
  uint64_t finish() {
    uint64_t sum = 0;
    check(outpace_checksum_finish(handle_.get(), &sum));
    return sum;
  }

 private:
  detail::Handle<outpace_checksum> handle_;
};

// Its results are views, which last until its next run returns.
class Context {
 public:
  using Allocator = std::function<void*(size_t index, const TensorView& output)>;

  explicit Context(const Engine& engine)
      : handle_(detail::make(outpace_context_destroy,
                             [&](auto context) { return outpace_context_create(engine.get(), context); })) {}

  void set_allocator(Allocator function) {
    allocator_->function = std::move(function);
    check(outpace_context_set_allocator(get(), allocator_->function ? allocate : nullptr, allocator_.get()));
  }
  void set_interrupt(Interrupt function) {
    interrupt_->function = std::move(function);
    check(outpace_context_set_interrupt(get(), interrupt_->function ? detail::ask_for_interrupt : nullptr,
                                        interrupt_.get()));
  }

  TensorViews run(const TensorViews& inputs, const TensorViews& outputs = {}) {
    const auto in = detail::unwrapped(inputs), out = detail::unwrapped(outputs);
    return results(outpace_context_run(get(), in.data(), in.size(), out.data(), out.size()));
  }
  TensorViews enqueue(const TensorViews& inputs, const TensorViews& outputs, void* stream) {
    const auto in = detail::unwrapped(inputs), out = detail::unwrapped(outputs);
    return results(outpace_context_enqueue(get(), in.data(), in.size(), out.data(), out.size(), stream));
  }
  void wait() { check(outpace_context_wait(get())); }
  void wait_for_runs() { check(outpace_context_wait_for_runs(get())); }
  TensorViews infer_outputs(const TensorViews& inputs) {
    const auto in = detail::unwrapped(inputs);
    return results(outpace_context_infer_outputs(get(), in.data(), in.size()));
  }
  void carry() { check(outpace_context_carry(get(), nullptr, nullptr)); }
  void carry(const std::string& output, const std::string& input) {
    check(outpace_context_carry(get(), output.c_str(), input.c_str()));
  }
  int64_t carried_to(size_t output) const { return outpace_context_carried_to(get(), output); }
  void reset_state() { check(outpace_context_reset_state(get())); }
  TensorView read_state(const std::string& input) {
    return results(outpace_context_read_state(get(), input.c_str()))[0];
  }
  Buffer take_output(size_t index) {
    return Buffer(detail::make(outpace_buffer_destroy, [&](auto buffer) {
      return outpace_context_take_output(get(), index, buffer);
    }));
  }

  outpace_context* get() const { return handle_.get(); }

 private:
  using Provider = detail::Callback<Allocator>;

  static void* allocate(void* user, size_t index, const outpace_tensor* output, size_t /*bytes*/) {
    Provider& provider = *static_cast<Provider*>(user);
    try {
      return provider.function(index, TensorView::of(*output));
    } catch (...) {
      provider.failure = std::current_exception();
      return nullptr;
    }
  }

  TensorViews results(outpace_status status) {
    allocator_->rethrow();
    interrupt_->rethrow();
    check(status);
    TensorViews views;
    while (const outpace_tensor* output = outpace_context_output(get(), views.size())) {
      views.push_back(TensorView::of(*output));
    }
    return views;
  }

  detail::Handle<outpace_context> handle_;
  std::unique_ptr<Provider> allocator_ = std::make_unique<Provider>();
  std::unique_ptr<detail::Callback<Interrupt>> interrupt_ = std::make_unique<detail::Callback<Interrupt>>();
};

}  // namespace v1
}  // namespace outpace
