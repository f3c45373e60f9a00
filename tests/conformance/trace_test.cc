// REPRISE_TRACE, which is read when a process starts.
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

#include "conformance/fixture.h"

namespace reprise::test {
namespace {

constexpr const char* kAwkwardName = "my \"kernel\" \\ caf\xc3\xa9\n\\";

void RunTracedWork() {
  const Stream stream = ValueOf(Stream::Create(TestDevice()));
  const Stream other = ValueOf(Stream::Create(TestDevice()));
  const Buffer buffer = ValueOf(Buffer::Allocate(stream, 3 * kMiB));
  CheckOk(Fill(other, buffer, 1));
  CheckOk(Follow(stream, other));
  CheckOk(Enqueue(stream, kAwkwardName, {}, [](void*) { return absl::OkStatus(); }));
  const Graph graph = ValueOf(Graph::Capture(stream, [&] { return Fill(stream, buffer, 2); }));
  if (graph.info().nodes != 1) std::abort();
  for (int i = 0; i < 3; ++i) CheckOk(graph.Launch(stream));
  CheckOk(stream.Synchronize());
}

class Traces : public testing::Test {
 protected:
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
  void TearDown() override { unsetenv("REPRISE_TRACE"); }
};

TEST_F(Traces, ShowStreamsCapturesReplaysAndThePoolEvenWithoutACleanExit) {
  SKIP_WITHOUT_GRAPHS();
  // The child runs this line too, and keeps its parent's choice.
  setenv("REPRISE_TRACE", absl::StrCat(testing::TempDir(), "reprise-trace-", getpid()).c_str(),
         /*overwrite=*/0);
  const std::string path = std::getenv("REPRISE_TRACE");
  ASSERT_EXIT((RunTracedWork(), std::_Exit(0)), testing::ExitedWithCode(0), "");
  const auto events = nlohmann::json::parse(std::ifstream(path));
  std::stringstream text;
  text << std::ifstream(path).rdbuf();
  EXPECT_THAT(text.str(), testing::Not(testing::HasSubstr(R"(\\")")));  // Perfetto misreads it.
  unlink(path.c_str());

  std::map<int, std::string> tracks;
  std::map<std::string, std::vector<std::string>> spans;
  std::map<std::string, double> latest_start;
  std::vector<size_t> allocated;
  for (const auto& event : events) {
    if (event["name"] == "thread_name") tracks[event["tid"]] = event["args"]["name"];
    if (event["name"] == "pool allocated") allocated.push_back(event["args"]["bytes"]);
    if (event["ph"] != "X") continue;
    const std::string& track = tracks.at(event["tid"]);
    const std::string kind = track.rfind("thread", 0) == 0 ? "host" : track;
    spans[kind].push_back(event["name"]);
    EXPECT_GE(event["dur"], 0);
    EXPECT_GE(event["ts"], std::exchange(latest_start[kind], event["ts"]));
  }
  constexpr const char* kLaunch = "Graph::Launch";
  EXPECT_THAT(spans["host"], testing::ElementsAre("Fill", kAwkwardName, "Graph::Capture", kLaunch,
                                                  kLaunch, kLaunch));
  EXPECT_THAT(spans["stream 1"], testing::ElementsAre(kAwkwardName, kLaunch, kLaunch, kLaunch));
  EXPECT_THAT(spans["stream 2"], testing::ElementsAre("Fill"));
  EXPECT_THAT(allocated, testing::Contains(3 * kMiB));
  EXPECT_EQ(allocated.back(), 0U);
}

// Ends the process, with status 0 if its trace went to a file beside `path`.
void TraceBeside(const std::string& path) {
  CheckOk(Buffer::AllocatePinned(TestDevice(), kSize).status());
  const std::string ours = absl::StrCat(path, ".", getpid());
  const bool traced = !nlohmann::json::parse(std::ifstream(ours)).empty();
  unlink(ours.c_str());
  std::_Exit(traced ? 0 : 1);
}

TEST_F(Traces, ASecondProcessWritesAFileOfItsOwn) {
  setenv("REPRISE_TRACE", absl::StrCat(testing::TempDir(), "reprise-shared-", getpid()).c_str(),
         /*overwrite=*/0);
  const std::string path = std::getenv("REPRISE_TRACE");
  // The parent stands in for the first process. In the child, this lock fails.
  const int first = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  flock(first, LOCK_EX | LOCK_NB);
  EXPECT_EXIT(TraceBeside(path), testing::ExitedWithCode(0), "");
  EXPECT_EQ(lseek(first, 0, SEEK_END), 0);
  close(first);
  unlink(path.c_str());
}

TEST_F(Traces, AFileThatCannotBeWrittenIsAnError) {
  setenv("REPRISE_TRACE", "/no such folder/trace.json", /*overwrite=*/1);
  EXPECT_EXIT(TestDevice(), testing::ExitedWithCode(1),
              "REPRISE_TRACE names /no such folder/trace.json");
}

}  // namespace
}  // namespace reprise::test
