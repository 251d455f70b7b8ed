#include "destinations.h"

#include <unistd.h>

#include <filesystem>

#include "base/error.h"
#include "verify/test_folder.h"

namespace outpace::cli {
namespace {

// It is appended to, so it needs no folder, and outputs may share it.
bool is_stream(const std::string& path) {
  std::error_code unreadable;
  return std::filesystem::is_other(path, unreadable) || path.starts_with("/dev/std");
}

void require_writable_folder(const std::string& folder, const std::string& path) {
  std::error_code unreadable;
  if (!std::filesystem::is_directory(folder, unreadable)) {
    fail(ErrorKind::bad_input, "cannot write {}: there is no folder {}. Create it first.", path, folder);
  }
  if (access(folder.c_str(), W_OK) != 0) {
    fail(ErrorKind::bad_input, "cannot write {}: the folder {} is not writable. Choose another.", path,
         folder);
  }
}

}  // namespace

Destinations::Destinations(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) add(path);
}

void Destinations::add(const std::string& path) {
  if (path.empty()) return;
  add_file(path);
  if (!is_stream(path) && !path.starts_with("/dev/"))
    require_writable_folder(std::filesystem::absolute(path).parent_path(), path);
}

void Destinations::add_in_folder(const std::string& folder, const std::vector<std::string>& paths) {
  std::error_code unreadable;
  if (std::filesystem::is_directory(folder, unreadable)) require_writable_folder(folder, "the outputs");
  for (const std::string& path : paths) add_file(path);
}

void Destinations::add_file(const std::string& path) {
  std::error_code unreadable;
  if (std::filesystem::is_directory(path, unreadable))
    fail(ErrorKind::bad_input, "cannot write {}: it is a folder. Name a file.", path);
  const std::string place = place_of(path);
  const bool has_hard_links = std::filesystem::hard_link_count(path, unreadable) > 1 && !unreadable;
  for (const auto& [other, other_place] : paths_and_places_) {
    const bool is_same =
        other_place == place || (has_hard_links && std::filesystem::equivalent(path, other, unreadable));
    if (!is_same || (is_stream(path) && is_stream(other))) continue;
    fail(ErrorKind::bad_input, "the outputs '{}' and '{}' are the same file. Give each its own.", other,
         path);
  }
  paths_and_places_.emplace_back(path, place);
}

bool Destinations::allow_in_place(const std::string& model, const std::string& output) {
  std::optional<InputFile> file = InputFile::at(model);
  if (!file) file = InputFile::at(model + "/" + kModelInFolder);
  const std::optional<InputFile> replaced = InputFile::at(output);
  if (!file || !replaced || !file->matches(*replaced)) return false;
  allow_replacing(output);
  return true;
}

void Destinations::check() const {
  for (const auto& [path, place] : paths_and_places_) require_apart(path, inputs_.files());
}

void note_data_sets(const std::string& folder) {
  for (const std::string& data_set : data_sets_in(folder)) {
    std::error_code unreadable;
    for (const auto& file : std::filesystem::directory_iterator(data_set, unreadable)) {
      if (file.path().extension() == ".pb") ReadLog::note(file.path());
    }
  }
}

void note_files_of(const std::string& path) {
  if (std::error_code unreadable; std::filesystem::is_other(path, unreadable)) return;  // a pipe is read once
  note_data_sets(path);
  try {
    const ModelFile model = read_model_file(path);
    for (const std::string& data_set : data_sets_in(path)) read_data_set(data_set, model.source);
  } catch (const Error&) {
    // Whoever needs the model reports that.
  }
}

}  // namespace outpace::cli
