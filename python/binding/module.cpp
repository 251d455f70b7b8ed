#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "operators.h"
#include "runner.h"

// outpace._core, which `_core.pyi` describes.
namespace outpace::python {
namespace {

// Names and messages quote the model, which may hold any bytes.
nb::str text_of(std::string_view bytes) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "replace"));
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    const nb::object make = nb::module_::import_("outpace._errors").attr("exception_for");
    const nb::object raised = make(static_cast<int>(error.status()), text_of(error.what()));
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

nb::list described(const std::vector<outpace_port>& ports) {
  nb::list descriptions;
  for (const outpace_port& port : ports) {
    nb::list shape;
    for (int axis = 0; axis < port.rank; ++axis) {
      if (port.shape[axis] >= 0) {
        shape.append(port.shape[axis]);
      } else {
        shape.append(*port.symbols[axis] != '\0' ? nb::object(text_of(port.symbols[axis])) : nb::none());
      }
    }
    const char* type = port.type != OUTPACE_UNDEFINED ? describe(port.type).name : "undefined";
    descriptions.append(
        nb::make_tuple(text_of(port.name), type, port.rank >= 0 ? nb::object(nb::tuple(shape)) : nb::none()));
  }
  return descriptions;
}

void report_to(Options& options, nb::callable callback) {
  options.progress([callback = std::move(callback)](std::string_view phase, int done, int total) {
    const nb::gil_scoped_acquire acquired;
    return nb::cast<bool>(callback(text_of(phase), done, total));
  });
}

void stop_if(Options& options, nb::callable is_abandoned) {
  options.interrupt([is_abandoned = std::move(is_abandoned)] {
    const nb::gil_scoped_acquire acquired;
    return nb::cast<bool>(is_abandoned());
  });
}

void bind_options(nb::module_& module) {
  constexpr auto kSelf = nb::rv_policy::reference;
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def("device", &Options::device, kSelf)
      .def("precision", &Options::precision, kSelf)
      .def("max_error", &Options::max_error, kSelf)
      .def("threads", &Options::threads, kSelf)
      .def("tuning", &Options::tuning, kSelf)
      .def("seed", &Options::seed, kSelf)
      .def("shape_range", &Options::shape_range, kSelf)
      .def("plan_memory", &Options::plan_memory, kSelf)
      .def("disable", &Options::disable, kSelf)
      .def("precision_check", &Options::precision_check, kSelf)
      .def("input_format", &Options::input_format, kSelf)
      .def("output_format", &Options::output_format, kSelf)
      .def("pixel_scaling", &Options::pixel_scaling, kSelf)
      .def("pin", &Options::pin, kSelf)
      .def("plugin", [](Options& options, const nb::bytes& path) { options.plugin(path.c_str()); })
      .def("weights", [](Options& options, const nb::bytes& path) { options.weights(path.c_str()); })
      .def("custom_operator", add_operator, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg().none(), nb::arg().none())
      .def("progress", report_to)
      .def("interrupt", stop_if)
      .def("cache_folder",
           [](Options& options, const nb::bytes& folder) { options.cache_folder(folder.c_str()); })
      .def("data_folder",
           [](Options& options, const nb::bytes& folder) { options.data_folder(folder.c_str()); })
      .def("no_cache", [](Options& options) { options.cache_folder(nullptr); })
      .def("initializer",
           [](Options& options, const std::string& name, nb::handle value, int type) {
             options.initializer(name, require_array(value, static_cast<outpace_type>(type)).view);
           })
      .def("sample",
           [](Options& options, const std::string& name, nb::handle value, int type, size_t number) {
             options.sample(name, require_array(value, static_cast<outpace_type>(type)).view, number);
           });
}

template <typename Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release released;
  return work();
}

Runner* from_file(const nb::bytes& path, const Options& options) {
  const std::string text = path.c_str();
  return new Runner(without_gil([&] { return Engine::from_file(text, options); }));
}

Runner* from_memory(const nb::bytes& bytes, const Options& options) {
  const std::string_view view(bytes.c_str(), bytes.size());
  return new Runner(without_gil([&] { return Engine::from_memory(view, options); }));
}

Runner* refit(const Runner& runner, const Options& options) {
  return new Runner(without_gil([&] { return runner.engine().refit(options); }));
}

nb::bytes to_bytes(const Runner& runner) {
  const std::string bytes = without_gil([&] { return runner.engine().to_bytes(); });
  return nb::bytes(bytes.data(), bytes.size());
}

nb::tuple metadata_of(const Runner& runner) {
  const outpace_metadata& of = runner.engine().metadata();
  nb::dict properties;
  for (size_t i = 0; i < of.count; ++i) properties[text_of(of.keys[i])] = text_of(of.values[i]);
  return nb::make_tuple(text_of(of.producer_name), text_of(of.graph_name), text_of(of.domain),
                        text_of(of.description), of.version, properties);
}

void save(const Runner& runner, const nb::bytes& path) {
  const std::string text = path.c_str();
  without_gil([&] { runner.engine().save(text); });
}

nb::object run(Runner& runner, const nb::tuple& values, const nb::tuple& types, uintptr_t stream,
               nb::object owner, bool wait, nb::handle poll) {
  return runner.run(values, types, {reinterpret_cast<void*>(stream), std::move(owner), wait},
                    poll.is_none() ? nb::handle() : poll);
}

nb::list texts_of(const std::vector<std::string>& texts) {
  nb::list decoded;
  for (const std::string& text : texts) decoded.append(text_of(text));
  return decoded;
}

void bind_runner(nb::module_& module) {
  nb::class_<Runner>(module, "Runner")
      .def_static("from_file", from_file)
      .def_static("from_memory", from_memory)
      .def("try_run", &Runner::try_run)
      .def("run", run, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("wait", &Runner::wait)
      .def("with_state",
           [](const Runner& runner, const std::vector<std::pair<std::string, std::string>>& links) {
             return new Runner(runner.engine(), links);
           })
      .def("carried_to", &Runner::carried_to)
      .def("reset_state", &Runner::reset_state)
      .def("read_state", &Runner::read_state)
      .def("run_bound", &Runner::run_bound)
      .def("output_shapes", &Runner::output_shapes)
      .def("refit", refit)
      .def("save", save)
      .def("to_bytes", to_bytes)
      .def("metadata", metadata_of)
      .def("notes", [](const Runner& runner) { return texts_of(runner.engine().notes()); })
      .def("initializer_names",
           [](const Runner& runner) { return texts_of(runner.engine().initializer_names()); })
      .def("overridable_inputs",
           [](const Runner& runner) { return described(runner.engine().overridable_inputs()); })
      .def("inputs", [](const Runner& runner) { return described(runner.engine().inputs()); })
      .def("outputs", [](const Runner& runner) { return described(runner.engine().outputs()); })
      .def("device", [](const Runner& runner) { return runner.engine().device(); })
      .def("precision", [](const Runner& runner) { return runner.engine().precision(); })
      .def("counter", [](const Runner& runner, int which) {
        return runner.engine().counter(static_cast<outpace_counter>(which));
      });
  nb::class_<Storage>(module, "Storage").def("share", [](Storage& storage, uintptr_t stream) {
    storage.buffer.share(reinterpret_cast<void*>(stream));
  });
}

void bind_checksum(nb::module_& module) {
  nb::class_<Checksum>(module, "Checksum")
      .def("__init__",
           [](Checksum* self, int gpu, const std::vector<uintptr_t>& addresses,
              const std::vector<size_t>& sizes) {
             std::vector<const void*> starts;
             for (const uintptr_t address : addresses)
               starts.push_back(reinterpret_cast<const void*>(address));
             new (self) Checksum(gpu, starts, sizes);
           })
      .def("start",
           [](Checksum& checksum, uintptr_t stream) { checksum.start(reinterpret_cast<void*>(stream)); })
      .def("finish", &Checksum::finish, nb::call_guard<nb::gil_scoped_release>());
}

int command_line(const std::vector<nb::bytes>& arguments) {
  std::vector<const char*> pointers;
  for (const nb::bytes& argument : arguments) pointers.push_back(argument.c_str());
  pointers.push_back(nullptr);
  return without_gil(
      [&] { return outpace_command_line(static_cast<int>(arguments.size()), pointers.data()); });
}

void bind(nb::module_& module) {
  nb::set_leak_warnings(false);  // a program may well end with an engine in a global
  nb::register_exception_translator(translate);
  module.attr("VERSION") = outpace_version();
  nb::dict types;
  for (const ElementType& element : kElementTypes) types[element.name] = static_cast<int>(element.type);
  module.attr("TYPES") = types;
  module.def("command_line", command_line);
  module.def("check_device", [](const std::string& device) {
    without_gil([&] { check(outpace_check_device(device.c_str())); });
  });
  bind_options(module);
  bind_runner(module);
  bind_checksum(module);
}

}  // namespace
}  // namespace outpace::python

NB_MODULE(_core, module) { outpace::python::bind(module); }
