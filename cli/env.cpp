#include "console.h"
#include "engine/release.h"
#include "report/reports.h"
#include "report/table.h"

namespace outpace::cli {
namespace {

class EnvCommand : public Command {
 public:
  Usage usage() override {
    return {"env",
            "List the devices and libraries, and how to get those that are missing",
            {},
            {},
            {"outpace env"}};
  }

  ExitStatus run() override {
    print(fmt::format("Outpace {}\n\nDevices and libraries\n{}\nCache folder\n  {}\n", release(),
                      text_report(all_components()), printable(DiskCache::default_folder())));
    return ExitStatus::done;
  }
};

}  // namespace

std::unique_ptr<Command> env_command() { return std::make_unique<EnvCommand>(); }

}  // namespace outpace::cli
