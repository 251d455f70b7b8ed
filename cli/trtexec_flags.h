#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "engine/signature.h"

namespace outpace::cli::trtexec {

// A trtexec command line. Every check fails with ErrorKind::bad_input.
class Flags {
 public:
  // Refuses unknown flags, and those that would change results and are not supported.
  explicit Flags(const std::vector<std::string>& words);

  static std::string help();
  const std::vector<std::string>& notes() const { return notes_; }  // on the flags that have no effect

  bool has(const std::string& name) const { return values_.contains(name); }
  std::string text(const std::string& name) const;  // empty if it is absent
  double amount(const std::string& name, double fallback) const;
  int count(const std::string& name, int fallback, int least, int most) const;
  std::vector<double> percentiles() const;
  // A list of NAME:VALUE, by the names of the inputs that it matches.
  std::map<std::string, std::string> by_input(const std::string& name, const Signature& signature) const;
  std::map<std::string, std::string> formats(
      const std::string& name, const std::vector<onnx::ValueInfo>& ports) const;  // as PortFormats has them
  InputShapes shapes(const std::string& name, const Signature& signature) const;
  // The layers that --layerPrecisions and --layerOutputTypes keep in float32, if --precisionConstraints says
  // so.
  std::set<std::string> float32_layers() const;
  const std::vector<std::string>& plugins() const { return plugins_; }  // of all three flags, in order

 private:
  std::map<std::string, std::string> values_;
  std::vector<std::string> notes_, plugins_;
};

}  // namespace outpace::cli::trtexec
