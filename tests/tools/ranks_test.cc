// The tool with its model split: in one process, and under mpirun.

#include <algorithm>
#include <chrono>
#include <csignal>
#include <thread>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "decode/tiny_model.h"
#include "tools/run_program.h"

namespace reprise::test {
namespace {

class RankTool : public testing::Test {
 protected:
  // `devices` is the number that --device lists.
  Arguments Command(const std::string& command, int devices, const Arguments& flags) const {
    Arguments all = {REPRISE_TOOL, command,    "--model",
                     tiny_.path(), "--dtype",  "f32",
                     "--json",     "--device", absl::StrJoin(Arguments(devices, device_), ",")};
    all.insert(all.end(), flags.begin(), flags.end());
    return all;
  }

  void ExpectReference(const Outcome& outcome, const std::string& summary) const {
    ASSERT_EQ(outcome.exit_status, 0) << outcome.err;
    const Json line = Json::parse(outcome.out);
    EXPECT_EQ(line.at("token_ids"), tiny_.expected().at("token_ids"));
    EXPECT_THAT(line.at("logprobs").get<std::vector<float>>(),
                testing::Pointwise(testing::FloatNear(1e-4F),
                                   tiny_.expected().at("logprobs").get<std::vector<float>>()));
    EXPECT_THAT(outcome.err, testing::HasSubstr(summary));
    EXPECT_THAT(outcome.err, testing::HasSubstr("graph replay in"));
  }

  static void ExpectOneError(const Outcome& outcome, const std::string& text) {
    EXPECT_EQ(outcome.exit_status, 1);
    EXPECT_EQ(outcome.out, "");
    const Arguments pieces = absl::StrSplit(outcome.err, "reprise: ");
    ASSERT_EQ(pieces.size(), 2) << outcome.err;
    EXPECT_THAT(pieces[1], testing::HasSubstr(text));
  }

  const TinyModel tiny_{"qwen2"};
  const std::string device_ = TestDevice().name();
  const std::string prompt_ = absl::StrJoin(tiny_.expected().at("prompt_ids").get<Ids>(), ",");
  const Arguments reference_flags_ = {"--prompt-ids", prompt_, "--ignore-eos", "--max-tokens",
                                      absl::StrCat(tiny_.expected().at("token_ids").size())};
};

TEST_F(RankTool, AListOfDevicesSplitsTheModel) {
  ExpectReference(RunProgram(Command("generate", 4, reference_flags_)), "4 ranks on copies");
  const auto figure = [&](const char* command, int devices, const Arguments& flags,
                          const char* key) {
    const Outcome outcome = RunProgram(Command(command, devices, flags));
    EXPECT_EQ(outcome.exit_status, 0) << outcome.err;
    return Json::parse(outcome.out).at(key).get<double>();
  };
  const Arguments text = {"--prompt-ids", prompt_};
  EXPECT_NEAR(
      figure("perplexity", 2, text, "perplexity") / figure("perplexity", 1, text, "perplexity"), 1,
      1e-5);
  const Arguments brief = {"--mixed", "--requests",   "3", "--prompt-tokens",
                           "9",       "--max-tokens", "4"};
  EXPECT_EQ(figure("bench", 2, brief, "ranks"), 2);
}

TEST_F(RankTool, AnErrorAtAnyStageIsPrintedOnce) {
  ExpectOneError(RunProgram(Command("generate", 2, {"--prompt-file", tiny_ / "absent"})), "absent");
  ExpectOneError(RunProgram(Command("generate", 3, reference_flags_)), "that work are 1, 2, 4");
  ExpectOneError(RunProgram(Command("generate", 2, {"--prompt-ids", "259"})), "259");
  ExpectOneError(
      RunProgram(Command("generate", 2, {"--prompt-ids", "1", "--collectives", "nodes"})),
      "leave the mode of collectives at auto");
}

#ifdef REPRISE_MPIEXEC
Arguments UnderMpirun(int ranks, Arguments command) {
  command.insert(command.begin(), {REPRISE_MPIEXEC, "-n", absl::StrCat(ranks)});
  return command;
}

TEST_F(RankTool, MpirunSplitsTheModel) {
  ExpectReference(RunProgram(UnderMpirun(4, Command("generate", 1, reference_flags_))),
                  "4 ranks on MPI");
  ExpectOneError(RunProgram(UnderMpirun(3, Command("generate", 1, reference_flags_))),
                 "cannot be split among 3 ranks");
}

// A shell stands between mpirun and each rank. It notes the rank's process id and how it ended, and
// keeps mpirun from seeing that, so that the ranks themselves must notice.
TEST_F(RankTool, ARankThatIsKilledOrStoppedEndsTheOthers) {
  constexpr const char* kShell =
      R"(note=$0/$OMPI_COMM_WORLD_RANK; "$@" >"$note.out" 2>"$note.err" & echo $! >"$note.pid";)"
      R"( wait $!; echo $? >"$note.end"; until [ -e "$0/over" ]; do sleep 0.05; done)";
  for (const auto& [signal, victim] : {std::pair(SIGKILL, 2), std::pair(SIGSTOP, 0)}) {
    const ScratchFolder notes;
    Arguments command = Command("generate", 1,
                                {"--prompt-ids", "1", "--ignore-eos", "--max-tokens", "1000000",
                                 "--max-context", "1000001", "--rank-timeout", "3"});
    command.erase(std::find(command.begin(), command.end(), "--json"));
    command.insert(command.begin(), {"/bin/sh", "-c", kShell, notes.path()});
    std::thread job([&] { RunProgram(UnderMpirun(4, command)); });
    const auto limit = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    const auto await = [&](int rank, const char* suffix) {
      std::string text;
      do {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
        text = decode::ReadFile(notes / absl::StrCat(rank, suffix)).value_or("");
      } while (text.empty() && std::chrono::steady_clock::now() < limit);
      return text;
    };
    EXPECT_NE(await(0, ".out"), "") << "decoding did not begin";
    pid_t process = 0;
    const bool known = absl::SimpleAtoi(await(victim, ".pid"), &process) && process > 1;
    EXPECT_TRUE(known && kill(process, signal) == 0);
    for (int rank = 0; rank < 4; ++rank) {
      if (rank == victim) continue;
      EXPECT_EQ(await(rank, ".end"), "1\n");
      EXPECT_THAT(await(rank, ".err"),
                  testing::HasSubstr(absl::StrCat("rank ", victim, " has not answered for 3 s")));
    }
    if (known && signal == SIGSTOP) kill(process, SIGKILL);
    notes.Write("over", "");
    job.join();
  }
}
#endif

}  // namespace
}  // namespace reprise::test
