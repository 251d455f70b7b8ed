#pragma once

#include <sys/wait.h>

#include "base/npy.h"
#include "engine/examples.h"
#include "onnx/format/writer.h"
#include "onnx/tensor_file.h"

namespace outpace::examples {

inline Tensor read_npy(const std::string& path) { return parse_npy(map_file(path).view); }

struct Outcome {
  int status;
  std::string out, err;
};

// Runs the program in a folder that holds conv.onnx, affine.onnx and image.npy.
class Cli : public FolderTest {
 protected:
  void SetUp() override {
    FolderTest::SetUp();
    onnx::write_model(conv_model(), path("conv.onnx"));
    onnx::write_model(affine_model(), path("affine.onnx"));
    write_npy(path("image.npy"), wave({1, 3, 8, 8}));
  }

  // `arguments` and the `prelude` of commands are read by the shell.
  Outcome outpace(const std::string& arguments, const std::string& prelude = "") const {
    const std::string line =
        fmt::format("cd '{}' && ({} OUTPACE_CACHE_DIR=cache exec '{}' {}) >stdout 2>stderr", path(""),
                    prelude, OUTPACE_PROGRAM, arguments);
    const int status = std::system(line.c_str());
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, content_of(path("stdout")),
            content_of(path("stderr"))};
  }

  testing::AssertionResult prints(const std::string& arguments,
                                  const std::vector<std::string>& phrases = {}) const {
    const Outcome outcome = outpace(arguments);
    if (outcome.status != 0) return unexpected(outcome);
    return mentions(outcome.out, phrases);
  }

  testing::AssertionResult fails(int status, const std::string& arguments,
                                 const std::vector<std::string>& phrases,
                                 const std::string& prelude = "") const {
    const Outcome outcome = outpace(arguments, prelude);
    if (outcome.status != status) return unexpected(outcome);
    return mentions(outcome.err, phrases);
  }

 private:
  static testing::AssertionResult unexpected(const Outcome& outcome) {
    return testing::AssertionFailure() << "exit status " << outcome.status << "\n"
                                       << outcome.out << outcome.err;
  }
};

}  // namespace outpace::examples
