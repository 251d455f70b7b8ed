#include "console.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <mutex>

#include "base/printable.h"

namespace outpace::cli {
namespace {

constexpr int kBarWidth = 30;
constexpr std::string_view kEraseLine = "\r\x1b[K";

bool write_all(std::FILE* stream, std::string_view text) {
  return std::fwrite(text.data(), 1, text.size(), stream) == text.size() && std::fflush(stream) == 0;
}

void replace_progress(const std::string& text) {
  static std::mutex lock;
  static std::string shown;
  const std::lock_guard guard(lock);
  if (text == shown) return;
  shown = text;
  write_all(stderr, std::string(kEraseLine) + text);
}

void print_aside(std::string_view label, std::string_view message) {
  replace_progress("");
  write_all(stderr, fmt::format("{}: {}\n", label, message));
}

}  // namespace

void print(std::string_view text) {
  replace_progress("");
  if (!write_all(stdout, printable_lines(text)))
    fail(ErrorKind::device, "cannot write to standard output. Is the disk full?");
}

void print_notes(const std::vector<std::string>& notes) {
  for (const std::string& note : notes) print_aside("note", printable(note));
}

ExitStatus report_error(const Error& error) {
  print_aside("error", printable_lines(error.what()));
  const bool fault = error.kind() == ErrorKind::device || error.kind() == ErrorKind::internal;
  return fault ? ExitStatus::fault : ExitStatus::bad_input;
}

void show_progress(std::string_view phase, int done, int total) {
  if (isatty(STDERR_FILENO) == 0) return;
  if (total <= 1) return replace_progress(fmt::format("{}...", phase));
  const int filled = std::clamp(done, 0, total) * kBarWidth / total;
  replace_progress(fmt::format("{} [{}{}] {}/{}", phase, std::string(filled, '#'),
                               std::string(kBarWidth - filled, '-'), done, total));
}

}  // namespace outpace::cli
