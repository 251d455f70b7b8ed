#include "console.h"
#include "engine/release.h"
#include "report/reports.h"
#include "report/table.h"

namespace outpace::cli {

ExitStatus env_command(const Parser& parse) {
  parse({.examples = {"outpace env"}});

  print(fmt::format("Outpace {}\n\nDevices and libraries\n{}\nCache folder\n  {}\n", release(),
                    text_report(all_components()), printable(DiskCache::default_folder())));
  return ExitStatus::done;
}

}  // namespace outpace::cli
