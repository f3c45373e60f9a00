// Exit, fork and fatal faults, each in a run of process_program.cc.
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "support/test_support.h"

namespace reprise::test {
namespace {

void ExpectSilentSuccess(const std::string& name, int side_by_side = 1) {
  // Through the environment, so that the shell takes any path as it is.
  setenv("REPRISE_PROCESS_PROGRAM", REPRISE_PROCESS_PROGRAM, /*overwrite=*/1);
  const std::string command = "exec \"$REPRISE_PROCESS_PROGRAM\" " + name + " 2>&1";
  std::vector<FILE*> runs(side_by_side);
  for (FILE*& run : runs) run = popen(command.c_str(), "r");
  for (FILE* run : runs) {
    ASSERT_NE(run, nullptr);
    std::string output;
    for (int c = std::fgetc(run); c != EOF; c = std::fgetc(run)) output += static_cast<char>(c);
    EXPECT_EQ(output, "");
    EXPECT_EQ(pclose(run), 0);
  }
}

TEST(Processes, ExitWithWorkQueuedIsSilent) {
  for (int batch = 0; batch < 10 && !HasFailure(); ++batch) ExpectSilentSuccess("exit", 5);
}

TEST(Processes, AChildWorksOnlyIfItWasForkedBeforeAnyDeviceCall) { ExpectSilentSuccess("fork"); }

TEST(Processes, AfterAFatalFaultEveryCallReportsTheFirstCause) { ExpectSilentSuccess("fault"); }

}  // namespace
}  // namespace reprise::test
