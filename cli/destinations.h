#pragma once

#include <string>
#include <vector>

#include "base/read_log.h"

namespace outpace::cli {

// The files that a command will write. A command makes this before it reads anything, and calls `check`
// between reading and any long work. Whatever it checks, no file that it has read can be replaced meanwhile.
class Destinations {
 public:
  Destinations() = default;
  explicit Destinations(const std::vector<std::string>& paths);

  // Fails if no file could be written at `path`, or if another destination is there. An empty path passes.
  void add(const std::string& path);
  // The same for files in a folder that may not exist yet.
  void add_in_folder(const std::string& folder, const std::vector<std::string>& paths);

  // Lets `output` replace the file of `model`, which has been read, and says whether it will.
  bool allow_in_place(const std::string& model, const std::string& output);
  void allow_replacing(const std::string& path) { inputs_.forget(path); }

  // Fails if a destination is a file that has been read.
  void check() const;

 private:
  void add_file(const std::string& path);

  ReadLog inputs_;
  std::vector<std::pair<std::string, std::string>> paths_and_places_;
};

// Counts every file of a test folder's data sets as read, though a command may need only the first.
void note_data_sets(const std::string& folder);

// Reads a model and its data, since only that tells which files they refer to.
void note_files_of(const std::string& path);

}  // namespace outpace::cli
