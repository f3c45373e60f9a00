#include <initializer_list>

#include "runtime/replay_trial.h"
#include "support/test_support.h"

namespace reprise::test {
namespace {

using Verdict = internal::ReplayJudge::Verdict;

// The times alternate, beginning with a replay's.
Verdict VerdictAfter(std::initializer_list<double> times, int repeats = 1) {
  internal::ReplayJudge judge;
  for (int i = 0; i < repeats; ++i) {
    for (const double time : times) judge.Add(time);
  }
  return judge.verdict();
}

TEST(ReplayJudge, AFasterReplayWinsAfterOneEagerRun) {
  EXPECT_EQ(VerdictAfter({500}), Verdict::kOpen);
  EXPECT_EQ(VerdictAfter({500, 700}), Verdict::kReplay);
}

TEST(ReplayJudge, OnePercentSlowerLosesButOnlyAfterEightPairs) {
  EXPECT_EQ(VerdictAfter({65790, 64980}, 7), Verdict::kOpen);
  EXPECT_EQ(VerdictAfter({65790, 64980}, 8), Verdict::kEager);
}

TEST(ReplayJudge, NoiseAndNegligibleDifferencesKeepTheGraph) {
  EXPECT_EQ(VerdictAfter({900, 700, 900, 700, 690}), Verdict::kReplay);
  EXPECT_EQ(VerdictAfter({9, 3}, 8), Verdict::kReplay);
}

}  // namespace
}  // namespace reprise::test
