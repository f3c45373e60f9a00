// Finding a checkpoint's template and special tokens.
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

#include "chat/chat_fixture.h"
#include "checkpoint/scratch_folder.h"
#include "reprise/decode/hub.h"

namespace reprise::test {
namespace {

absl::StatusOr<std::string> LoadAndRender(const ScratchFolder& folder, const char* tools = "") {
  REPRISE_ASSIGN_OR_RETURN(const ChatTemplate loaded, ChatTemplate::Load(folder.path()));
  Chat chat = Greeting();
  chat.tools_json = tools;
  return loaded.Render(chat);
}

TEST(ChatLoading, EachLayoutMatchesTransformers) {
  for (const Json& expected : ExpectedChats("folders")) {
    SCOPED_TRACE(expected.at("files").dump());
    const ScratchFolder folder;
    for (const auto& file : expected.at("files").items()) folder.Write(file.key(), file.value());
    EXPECT_EQ(ValueOf(LoadAndRender(folder)), expected.at("text").get<std::string>());
    EXPECT_EQ(ValueOf(LoadAndRender(folder, "[]")), expected.at("with_tools").get<std::string>());
  }
}

TEST(ChatLoading, AProcessorsFileAndAByteOrderMarkWork) {
  const ScratchFolder folder;
  folder.Write("chat_template.json", R"({"chat_template": "json"})");
  EXPECT_EQ(ValueOf(LoadAndRender(folder)), "json");
  folder.Write("chat_template.jinja", "\xEF\xBB\xBF{{ 1 }}\r\n");
  EXPECT_EQ(ValueOf(LoadAndRender(folder)), "1");
}

TEST(ChatLoading, ErrorsNameTheFile) {
  const ScratchFolder folder;
  EXPECT_ERROR(ChatTemplate::Load(folder / "absent"), Code::kNotFound, "is not a folder");
  EXPECT_ERROR(LoadAndRender(folder), Code::kNotFound,
               "no chat template, and no tokenizer_config.json");
  folder.Write("tokenizer_config.json", "{}");
  EXPECT_ERROR(LoadAndRender(folder), Code::kNotFound, "has no chat template; use an");
  for (const char* config :
       {"{", R"({"chat_template": 1})", R"({"chat_template": ["a"]})",
        R"({"chat_template": [{"name": "a"}]})", R"({"chat_template": "{{"})"}) {
    folder.Write("tokenizer_config.json", config);
    EXPECT_ERROR(LoadAndRender(folder), Code::kBadFile, "tokenizer_config.json: ");
  }
  folder.Write("tokenizer_config.json", R"({"chat_template": {"rag": "a"}})");
  EXPECT_ERROR(LoadAndRender(folder), Code::kInvalidArgument, "is named \"default\"");
  folder.Write("chat_template.jinja", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_ERROR(LoadAndRender(folder), Code::kBadFile, "chat_template.jinja: ");
}

TEST(ChatLoading, ABadTemplateForToolsFailsOnlyWithTools) {
  const ScratchFolder folder;
  folder.Write("chat_template.jinja", "a");
  folder.Write("additional_chat_templates/tool_use.jinja", "{% with %}");
  EXPECT_EQ(ValueOf(LoadAndRender(folder)), "a");
  EXPECT_ERROR(LoadAndRender(folder, "[]"), Code::kUnsupported, "tool_use.jinja: line 1: the tag");
}

TEST(ChatLoading, EncodingAddsNoSecondBos) {
  const ScratchFolder folder;
  folder.Write("tokenizer.json", R"({
    "added_tokens": [{"id": 0, "content": "<s>", "special": true, "normalized": false}],
    "model": {"type": "BPE", "vocab": {"<s>": 0, "H": 1, "i": 2}, "merges": []},
    "decoder": {"type": "Fuse"},
    "post_processor": {"type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
      "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}}}})");
  const decode::Tokenizer tokenizer = ValueOf(decode::Tokenizer::Load(folder.path()));
  ASSERT_THAT(ValueOf(tokenizer.Encode("H")), testing::ElementsAre(0, 1));
  const ChatTemplate parsed = ValueOf(ChatTemplate::Parse("<s>{{ messages[0].content }}"));
  EXPECT_THAT(ValueOf(parsed.Encode(Greeting(), tokenizer)), testing::ElementsAre(0, 1, 2));
}

TEST(RealModels, smollm2) {
  const std::string model = "HuggingFaceTB/SmolLM2-135M-Instruct";
  const absl::StatusOr<std::string> folder = decode::ResolveModel(model);
  if (const Code code = CodeOf(folder.status());
      code == Code::kNotFound || code == Code::kUnavailable || code == Code::kUnsupported) {
    std::cerr << "SKIPPED: " << folder.status().message() << "\n";
    std::exit(testing::UnitTest::GetInstance()->Failed() ? 1 : 77);
  }
  const decode::Tokenizer tokenizer = ValueOf(decode::Tokenizer::Load(ValueOf(folder)));
  const ChatTemplate loaded = ValueOf(ChatTemplate::Load(*folder));
  for (const Json& expected : ExpectedChats(model)) {
    EXPECT_EQ(ValueOf(loaded.Encode(ChatOf(expected.at("chat")), tokenizer)),
              expected.at("ids").get<std::vector<int32_t>>());
  }
}

}  // namespace
}  // namespace reprise::test
