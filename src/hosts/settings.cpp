#include "hosts/settings.h"

#include <charconv>
#include <iterator>
#include <sstream>

#include "hosts/runner.h"

namespace outpace::hosts {
namespace {

int count_from(std::string_view name, std::string_view text) {
  int count = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr != end || count < 0)
    fail(ErrorKind::bad_input, "the option '{}' is a whole number, not '{}'.", name, text);
  return count;
}

}  // namespace

void apply_setting(std::string_view name, const std::string& value, outpace_options& options) {
  if (name == "precision") {
    set_precision(value, options.engine);
  } else if (name == "threads") {
    options.engine.threads = count_from(name, value);
  } else if (name == "tune") {
    options.engine.tune = value != "False" && value != "false" &&
                          (value == "True" || value == "true" || count_from(name, value) != 0);
  } else if (name == "shapes") {
    std::istringstream words(value);
    options.shape_sets = parse_shape_ranges({std::istream_iterator<std::string>(words), {}});
  } else if (name == "cache_folder") {
    check(outpace_options_set_cache_folder(&options, value.empty() ? nullptr : value.c_str()));
  } else if (name == "plugin") {
    check(outpace_options_add_plugin(&options, value.c_str()));
  } else {
    fail(
        ErrorKind::bad_input,
        "there is no option '{}'. The options are precision, threads, shapes, tune, cache_folder and plugin.",
        name);
  }
}

}  // namespace outpace::hosts
