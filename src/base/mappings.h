#pragma once

#include <sys/stat.h>

#include <memory>
#include <set>
#include <string>
#include <string_view>

namespace outpace {

// A file as it was when it was mapped.
struct MappedFile {
  std::string path;  // absolute
  struct stat status;
};

// Takes over a read-only mapping of a whole file, which ends with the last copy of the result.
std::shared_ptr<void> own_file_mapping(void* address, MappedFile file);

// Pages of such a mapping that lie within `bytes` stop being resident until they are read again. Any other
// memory is left alone.
void release_pages(std::string_view bytes);
// The same for all such mappings, whole.
void release_all_pages();

bool is_in_mapping(std::string_view bytes);

// A mapping shows what is later written into its file, and faults if the file shrinks. So whoever keeps one
// for long asks this before reading it again.
class FileWatch {
 public:
  void add(std::string_view bytes);  // their file, if they are in a mapping
  // Deleting a file, or renaming another onto it, changes nothing for its mappings.
  void require_unchanged() const;

 private:
  std::set<std::shared_ptr<const MappedFile>> files_;
};

}  // namespace outpace
