#include "base/temporary_folder.h"

#include <cstdlib>
#include <filesystem>

namespace outpace {

TemporaryFolder::TemporaryFolder() {
  std::error_code error;
  path_ = std::filesystem::temp_directory_path(error) / "outpace-XXXXXX";
  if (error || mkdtemp(path_.data()) == nullptr) path_.clear();
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace outpace
