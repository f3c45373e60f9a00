#include "cpu/team.h"

#include <atomic>
#include <thread>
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

TEST(TeamTest, HelpersThatNeverRunHoldNothingUp) {
  Team team(TeamPlacement());
  ExpectEachTaskRunsOnce(team, 100);
}

}  // namespace
}  // namespace reprise::cpu
