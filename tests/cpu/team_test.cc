#include "cpu/team.h"

#include <atomic>
#include <map>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "support/test_support.h"

namespace reprise::cpu {
namespace {

constexpr int kTeamSize = 5;

const Placement& TeamPlacement() {
  static const auto* const kept = [] {
    auto* const placements = new std::vector<Placement>;
    EXPECT_TRUE(PlaceDevices(placements).ok());
    placements->at(0).properties.multiprocessors = kTeamSize;
    return placements;
  }();
  return kept->front();
}

Team& StartedTeam() {
  static auto* const team = new Team(TeamPlacement());
  EXPECT_TRUE(team->Start().ok());
  return *team;
}

void ExpectEachTaskRunsOnce(Team& team, int64_t count) {
  std::vector<int> runs(count);
  std::atomic<bool> busy[kTeamSize] = {};
  team.Run(count, [&](int64_t begin, int64_t end, int thread) {
    EXPECT_FALSE(busy[thread].exchange(true));
    for (int64_t task = begin; task < end; ++task) ++runs[task];
    busy[thread] = false;
  });
  EXPECT_EQ(runs, std::vector<int>(count, 1));
}

TEST(TeamTest, CallersTakeTurns) {
  const auto call = [] {
    for (int64_t count = 0; count < 500; ++count) ExpectEachTaskRunsOnce(StartedTeam(), count);
  };
  std::thread other(call);
  call();
  other.join();
}

TEST(TeamTest, EveryHelperTakesPart) {
  std::atomic<int> arrived{0};
  std::atomic<int> threads{0};
  StartedTeam().Run(kTeamSize, [&](int64_t, int64_t, int thread) {
    threads |= 1 << thread;
    for (++arrived; arrived < kTeamSize;) std::this_thread::yield();
  });
  EXPECT_EQ(threads, (1 << kTeamSize) - 1);
}

TEST(TeamTest, EachThreadHasOneFirstRun) {
  for (int64_t count = 1; count < 300; ++count) {
    int runs[kTeamSize] = {};
    StartedTeam().Run(count, [&](int64_t, int64_t, int thread) {
      EXPECT_EQ(Team::InFirstRun(), runs[thread]++ == 0);
    });
  }
}

TEST(TeamTest, OthersTakeWhatAStalledThreadHasNotClaimed) {
  constexpr int64_t kTasks = 1000;
  std::atomic<int64_t> done{0};
  StartedTeam().Run(kTasks, [&](int64_t begin, int64_t end, int) {
    done += end - begin;
    while (begin == 0 && done < kTasks) std::this_thread::yield();
  });
  EXPECT_EQ(done, kTasks);
}

TEST(TeamTest, RunsMoreTasksThanAWordCounts) {
  constexpr int64_t kTasks = (int64_t{1} << 33) + 5;
  std::mutex mutex;
  std::map<int64_t, int64_t> runs;
  StartedTeam().Run(kTasks, [&](int64_t begin, int64_t end, int) {
    const std::lock_guard lock(mutex);
    EXPECT_TRUE(runs.emplace(begin, end).second);
  });
  int64_t next = 0;
  for (const auto& [begin, end] : runs) EXPECT_EQ(std::exchange(next, end), begin);
  EXPECT_EQ(next, kTasks);
}

TEST(TeamTest, AForecastNeedNotBeOfValidMemory) {
  Team::Expect({nullptr, 1000, 4096, int64_t{1} << 40});
  for (int64_t count = 0; count < 50; ++count) ExpectEachTaskRunsOnce(StartedTeam(), count);
  Team::Expect({});
}

TEST(TeamTest, HelpersThatNeverRunHoldNothingUp) {
  Team team(TeamPlacement());
  ExpectEachTaskRunsOnce(team, 100);
}

}  // namespace
}  // namespace reprise::cpu
