#include "base/files.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "base/disk_cache.h"
#include "base/hash.h"
#include "base/helpers.h"
#include "base/mappings.h"
#include "base/read_log.h"

namespace outpace::basic_testing {
namespace {

TEST(Files, ReadBackWhatWasWritten) {
  const ScratchFolder folder;
  write_file(folder / "file", {"one ", "", "two"});
  const Bytes first = map_file(folder / "file");
  write_file(folder / "file", {});
  EXPECT_EQ(first.view, "one two");
  EXPECT_EQ(map_file(folder / "file").view, "");
}

TEST(Files, ReleasingPagesChangesNoByte) {
  const ScratchFolder folder;
  const std::string content(2'000'000, 'x');
  write_file(folder / "file", {content});
  for (const Bytes& bytes : {map_file(folder / "file"), Bytes::from(content)}) {
    release_pages(bytes.view.substr(3));
    EXPECT_TRUE(bytes.view == content);
  }
}

TEST(Files, BadPathsAreNamed) {
  const ScratchFolder folder;
  EXPECT_TRUE(
      fails_with(ErrorKind::bad_input, "absent': No such file", [&] { map_file(folder / "absent"); }));
  EXPECT_TRUE(fails_with(ErrorKind::bad_input, "directory", [&] { map_file(folder.path()); }));
  EXPECT_TRUE(fails_with(ErrorKind::bad_input, "directory", [&] { write_file(folder.path(), {"x"}); }));
  EXPECT_TRUE(fails_with(ErrorKind::bad_input, "a/b'", [&] { write_file(folder / "a/b", {"x"}); }));
}

TEST(Files, AFailedWriteLeavesTheOldFileAndNothingElse) {
  const ScratchFolder folder;
  write_file(folder / "file", {"old"});
  rlimit usual = {};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tiny = {4, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tiny);
  const auto failed =
      fails_with(ErrorKind::device, "cannot write", [&] { write_file(folder / "file", {"too long"}); });
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_TRUE(failed);
  EXPECT_EQ(map_file(folder / "file").view, "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(Files, PipesAreStreamed) {
  const ScratchFolder folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  const std::string content(200000, 'x');
  const std::jthread writer([&] { write_file(folder / "pipe", {content}); });
  EXPECT_EQ(map_file(folder / "pipe").view, content);
}

TEST(Files, WritingThroughALinkKeepsTheLink) {
  const ScratchFolder folder;
  write_file(folder / "target", {"old"});
  std::filesystem::create_symlink("target", folder / "link");
  write_file(folder / "link", {"new"});
  EXPECT_EQ(map_file(folder / "target").view, "new");
  EXPECT_TRUE(std::filesystem::is_symlink(folder / "link"));
}

TEST(Files, ALoggedInputCannotBeReplaced) {
  const ScratchFolder folder;
  write_file(folder / "input", {"old"});
  ReadLog log;
  map_file(folder / "input");
  EXPECT_TRUE(
      fails_with(ErrorKind::bad_input, "would destroy", [&] { write_file(folder / "./input", {"new"}); }));
  log.forget(folder / "input");
  write_file(folder / "input", {"new"});
  EXPECT_EQ(map_file(folder / "input").view, "new");
}

class BoundedCache : public ::testing::Test {
 protected:
  void SetUp() override { setenv("OUTPACE_CACHE_SIZE", "64K", 1); }
  void TearDown() override { unsetenv("OUTPACE_CACHE_SIZE"); }

  // The clock of files is too coarse to order a test's steps.
  void age_files() const {
    for (const auto& file : std::filesystem::directory_iterator(folder_.path()))
      std::filesystem::last_write_time(file, file.last_write_time() - std::chrono::seconds(1));
  }

  ScratchFolder folder_;
};

TEST_F(BoundedCache, DropsTheLeastRecentlyUsedEntriesAndNoOtherFile) {
  const std::vector<std::string> foreign = {folder_ / "notes", folder_ / digest("someone else's")};
  for (const std::string& path : foreign) std::ofstream(path) << std::string(100, 'x');
  const DiskCache cache(folder_.path());
  for (int key = 0; key < 40; ++key) {
    cache.store(std::to_string(key), std::string(4000, 'x'));
    age_files();
    EXPECT_TRUE(cache.find("0"));
    EXPECT_LE(std::distance(std::filesystem::directory_iterator(folder_.path()), {}), 16 + foreign.size());
  }
  EXPECT_FALSE(cache.find("1"));
  EXPECT_TRUE(cache.find("30"));
  for (const std::string& path : foreign) EXPECT_TRUE(std::filesystem::exists(path));
  cache.store("huge", std::string(100'000, 'x'));
  EXPECT_FALSE(cache.find("huge"));
  EXPECT_TRUE(cache.find("39"));
}

TEST_F(BoundedCache, RefusesALimitThatIsNoSize) {
  for (const char* limit : {"lots", "-1", "5T", "1.5G", "9999999999999G"}) {
    setenv("OUTPACE_CACHE_SIZE", limit, 1);
    EXPECT_TRUE(
        fails_with(ErrorKind::bad_input, "OUTPACE_CACHE_SIZE", [&] { DiskCache(folder_.path()).find(""); }));
  }
}

TEST(DiskCache, IsSharedThroughItsFolder) {
  const ScratchFolder folder;
  DiskCache(folder / "new/cache").store("key", "value");
  EXPECT_EQ(DiskCache(folder / "new/cache").find("key"), "value");
  EXPECT_EQ(DiskCache(folder / "new/cache").find("other"), std::nullopt);
}

TEST(DiskCache, DamagedAndMisplacedEntriesAreMisses) {
  const ScratchFolder folder;
  const DiskCache cache(folder.path());
  cache.store("key", "value");
  const Bytes entry = map_file(folder / digest("key"));
  write_file(folder / digest("other"), {entry.view});
  EXPECT_EQ(cache.find("other"), std::nullopt);
  for (const size_t length : {size_t{0}, size_t{5}, entry.view.size() - 1}) {
    write_file(folder / digest("key"), {entry.view.substr(0, length)});
    EXPECT_EQ(cache.find("key"), std::nullopt);
  }
  write_file(folder / digest("key"), {entry.view.substr(0, entry.view.size() - 1), "E"});
  EXPECT_EQ(cache.find("key"), std::nullopt);
  cache.store("key", "value");
  EXPECT_EQ(cache.find("key"), "value");
}

TEST(DiskCache, ReadersSeeOnlyWholeValuesWhileOthersWrite) {
  const ScratchFolder folder;
  const auto use = [&](char letter) {
    const DiskCache cache(folder / "new/cache");
    for (int round = 0; round < 50; ++round) {
      cache.store("key", std::string(100'000, letter));
      const std::string found = cache.find("key").value_or("a miss");
      EXPECT_TRUE(found == std::string(100'000, found.front()));
    }
  };
  {
    const std::jthread first(use, 'x');
    const std::jthread second(use, 'y');
    use('z');
  }
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder / "new/cache"), {}), 1);
}

TEST(DiskCacheDeathTest, AKillOrAFullDiskLeavesTheOldEntry) {
  GTEST_FLAG_SET(death_test_style, "fast");  // the child must share the folder
  const ScratchFolder folder;
  const DiskCache cache(folder.path());
  cache.store("key", "old");
  const auto store_on_small_disk = [&](sighandler_t on_overflow) {
    const rlimit tiny = {100, 100};
    const rlimit none = {0, 0};
    setrlimit(RLIMIT_FSIZE, &tiny);
    setrlimit(RLIMIT_CORE, &none);
    std::signal(SIGXFSZ, on_overflow);
    cache.store("key", std::string(1000, 'x'));
    std::_Exit(0);
  };
  EXPECT_EXIT(store_on_small_disk(SIG_DFL), testing::KilledBySignal(SIGXFSZ), "");
  EXPECT_EXIT(store_on_small_disk(SIG_IGN), testing::ExitedWithCode(0), "");
  EXPECT_EQ(cache.find("key"), "old");
}

TEST(DiskCacheDeathTest, AReadOnlyFolderIsStillRead) {
  GTEST_FLAG_SET(death_test_style, "fast");
  const ScratchFolder folder;
  const DiskCache cache(folder.path());
  cache.store("key", "old");
  chmod((folder / digest("key")).c_str(), 0444);
  chmod(folder.path().c_str(), 0555);
  const auto use = [&] {
    constexpr uid_t kNobody = 65534;
    if (geteuid() == 0 && setuid(kNobody) != 0) std::_Exit(2);  // permissions do not bind root
    cache.store("other", "new");
    std::_Exit(cache.find("key") == "old" && !cache.find("other") ? 0 : 1);
  };
  EXPECT_EXIT(use(), testing::ExitedWithCode(0), "");
  chmod(folder.path().c_str(), 0700);
}

TEST(DiskCache, WithoutAUsableFolderHoldsNothing) {
  const ScratchFolder folder;
  write_file(folder / "file", {"x"});
  for (const DiskCache& cache : {DiskCache(), DiskCache(folder / "file/cache")}) {
    cache.store("key", "value");
    EXPECT_EQ(cache.find("key"), std::nullopt);
  }
}

}  // namespace
}  // namespace outpace::basic_testing
