#include <filesystem>

#include "checkpoint/hub_fixture.h"
#include "decode/tiny_model.h"
#include "tools/run_program.h"

namespace reprise::test {
namespace {

using ToolDownload = HubTest;

TEST_F(ToolDownload, ProgressGoesToStderrAndOnlyTheFirstTime) {
  const TinyModel tiny("qwen2_head_alone");
  files_.clear();
  for (const auto& file : std::filesystem::directory_iterator(tiny.path())) {
    files_[file.path().filename()] = ValueOf(decode::ReadFile(file.path()));
  }
  const Arguments command = {REPRISE_TOOL, "generate", "--model",           kRepo,   "--prompt",
                             "a",          "--device", TestDevice().name(), "--json"};
  const Outcome first = RunProgram(command);
  ASSERT_EQ(first.exit_status, 0) << first.err;
  EXPECT_THAT(first.err, testing::ContainsRegex("#\\] 100% .* MB  model.safetensors\n"));
  EXPECT_EQ(first.err.find("  config.json"), first.err.rfind("  config.json")) << first.err;
  EXPECT_TRUE(Json::accept(first.out));
  const Outcome second = RunProgram(command);
  EXPECT_EQ(second.out, first.out);
  EXPECT_THAT(second.err, testing::Not(testing::HasSubstr("model.safetensors")));
}

}  // namespace
}  // namespace reprise::test
