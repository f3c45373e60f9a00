#include "absl/strings/str_join.h"
#include "checkpoint/scratch_folder.h"
#include "tokenizer/fixtures.h"

namespace reprise::decode {
namespace {

using test::Ids;
using test::LoadFixture;
using test::ValueOf;

class TokenizerForm : public testing::TestWithParam<std::string> {};

TEST_P(TokenizerForm, AgreesWithHuggingFace) {
  const Tokenizer tokenizer = LoadFixture(GetParam());
  const Json expected = ValueOf(ReadJsonFile(test::FixtureFolder(GetParam()) + "/expected.json"));
  ASSERT_FALSE(expected.at("cases").empty());
  for (const Json& item : expected.at("cases")) {
    SCOPED_TRACE(DescribeJson(item));
    const Ids ids = item.at("ids").get<Ids>();
    if (item.contains("text")) {
      const std::string text = item.at("text").get<std::string>();
      EXPECT_EQ(ValueOf(tokenizer.Encode(text)), ids);
      EXPECT_EQ(ValueOf(tokenizer.EncodeAtMost(text, ids.size())), ids);
      EXPECT_TRUE(ids.empty() || !ValueOf(tokenizer.EncodeAtMost(text, ids.size() - 1)));
      EXPECT_EQ(ValueOf(tokenizer.Encode(text, false)).size(), item.at("bare_count").get<size_t>());
    }
    for (const bool skip : {false, true}) {
      const auto text = item.at(skip ? "decoded_without_special" : "decoded").get<std::string>();
      EXPECT_EQ(tokenizer.Decode(ids, skip), text);
      EXPECT_EQ(absl::StrJoin(test::StreamChunks(TextStream(tokenizer, skip), ids), ""), text);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, TokenizerForm,
                         testing::Values("gpt2", "smollm2", "llama3", "qwen2", "split_behaviors",
                                         "llama2", "metaspace_first", "metaspace_always",
                                         "metaspace_never", "fused_unknown", "plain_unknown"),
                         [](const auto& form) { return form.param; });

TEST(Tokenizer, LongWordsAndManyWordsComeBackWhole) {
  std::string many_words = "a";
  for (int i = 0; i < 80000; ++i) absl::StrAppend(&many_words, " the ", i);
  std::string one_word;
  for (int i = 0; i < 100000; ++i) one_word += "thegraph";
  for (const char* form : {"gpt2", "llama3", "llama2"}) {
    const Tokenizer tokenizer = LoadFixture(form);
    for (const std::string& text : {many_words, one_word, std::string(1 << 20, ' ') + "a"}) {
      const Ids ids = ValueOf(tokenizer.Encode(text, false));
      EXPECT_LT(ids.size(), text.size()) << form;
      EXPECT_TRUE(ValueOf(tokenizer.EncodeAtMost(text, ids.size(), false)) == ids) << form;
      EXPECT_TRUE(tokenizer.Decode(ids) == text) << form;
    }
  }
}

// A long word's merges are queued in another way than a short one's.
TEST(Tokenizer, ALongWordMergesAsItsPartsDo) {
  const Tokenizer tokenizer = LoadFixture("gpt2");
  const std::string part = "thestreamreplaysthegraphПриветrecordedstepsZ";  // Z is in no merge.
  const Ids of_part = ValueOf(tokenizer.Encode(part));
  std::string word;
  Ids expected;
  for (int i = 0; i < 200; ++i) {
    word += part;
    expected.insert(expected.end(), of_part.begin(), of_part.end());
  }
  EXPECT_EQ(ValueOf(tokenizer.Encode(word)), expected);
}

TEST(Tokenizer, SortsALongRunOfMarks) {
  std::string mixed = "x";
  std::string below = "x";
  std::string above;
  for (int i = 0; i < 5000; ++i) {
    mixed += "\u0301\u0323\u0300";
    below += "\u0323";
    above += "\u0301\u0300";
  }
  const Tokenizer tokenizer = LoadFixture("qwen2");
  EXPECT_TRUE(tokenizer.Decode(ValueOf(tokenizer.Encode(mixed))) == below + above);
}

TEST(Tokenizer, RefusesInvalidUtf8) {
  const Tokenizer tokenizer = LoadFixture("gpt2");
  for (const char* bad : {"\xE9t", "\xF0\x9F", "\xED\xA0\x80", "\xC0\x80", "\xF4\x90\x80\x80"}) {
    EXPECT_ERROR(tokenizer.Encode(std::string("a\nb") + bad), Code::kInvalidArgument,
                 "not valid UTF-8 at byte 3 (line 2)");
  }
}

class TokenizerFile : public testing::Test {
 protected:
  // Loads a three-token tokenizer with a JSON merge patch applied.
  absl::StatusOr<Tokenizer> LoadPatched(const std::string& patch) const {
    Json json =
        Json::parse(R"({"model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}})");
    json.merge_patch(Json::parse(patch));
    folder_.Write("tokenizer.json", json.dump());
    return Tokenizer::Load(folder_.path());
  }

  test::ScratchFolder folder_;
};

TEST_F(TokenizerFile, NamesWhatItDoesNotUnderstand) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"model": {"type": "Unigram", "vocab": [["a", -1.5]]}})", "Unigram"},
      {R"({"model": {"dropout": 0.1}})", "dropout"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix"},
      {R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Lowercase"}]}})",
       "tokenizer.json: normalizer: \"Lowercase\""},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", "pre_tokenizer: \"Whitespace\""},
      {R"({"pre_tokenizer": {"type": "Metaspace", "replacement": "_", "prepend_scheme": "odd"}})",
       "odd"},
      {R"({"post_processor": {"type": "RobertaProcessing"}})", "RobertaProcessing"},
      {R"({"decoder": {"type": "WordPiece"}})", "WordPiece"},
      {R"({"decoder": {"type": "Strip", "content": " ", "start": 1, "stop": 0}})", "Strip"},
  };
  for (const auto& [patch, message] : cases) {
    EXPECT_ERROR(LoadPatched(patch), Code::kUnsupported, message);
  }
}

TEST_F(TokenizerFile, RefusesRegexesThatTheEnginesReadDifferently) {
  for (const char* regex : {"\\h", "[a&&b]", "[a[b]]", "(?m).", "a{1,2}+", "a{,2}", "(", "\\"}) {
    const Json split = {
        {"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", regex}}}};
    EXPECT_ERROR(LoadPatched(Json({{"pre_tokenizer", split}}).dump()), Code::kUnsupported, "Split");
  }
}

TEST_F(TokenizerFile, NamesWhatIsMalformed) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"model": null})", "\"model\" is missing"},
      {R"({"model": {"vocab": {"c": -1}}})", "\"c\" has id -1"},
      {R"({"model": {"vocab": {"c": 2000000000}}})", "\"c\" has id 2000000000"},
      {R"({"model": {"vocab": {"c": 1}}})", "both have id 1"},
      {R"({"model": {"merges": ["b a"]}})", "the merge of \"b\" and \"a\""},
      {R"({"model": {"merges": [["a"]]}})", "not a pair"},
      {R"({"added_tokens": [{"id": 3}]})", "added_tokens: \"content\" is missing"},
      {R"({"normalizer": 3})", "normalizer: \"type\" is missing"},
  };
  for (const auto& [patch, message] : cases) {
    EXPECT_ERROR(LoadPatched(patch), Code::kBadFile, message);
  }
  const Tokenizer no_unknown = ValueOf(LoadPatched(R"({"model": {"unk_token": "?"}})"));
  EXPECT_EQ(ValueOf(no_unknown.Encode("aba")), Ids({2, 0}));
  EXPECT_ERROR(no_unknown.Encode("c"), Code::kBadFile, "unk_token");
}

TEST_F(TokenizerFile, FindsTokensInsideStrippedSpace) {
  const Tokenizer tokenizer =
      ValueOf(LoadPatched(R"({"added_tokens": [{"content": "\n", "rstrip": true}]})"));
  EXPECT_EQ(ValueOf(tokenizer.Encode("a\n \n\n b\n a")), Ids({0, 3, 3, 3, 1, 3, 0}));
}

TEST_F(TokenizerFile, SaysHowToMakeAMissingOne) {
  EXPECT_ERROR(Tokenizer::Load(folder_.path()), Code::kNotFound, "has no tokenizer.json");
  folder_.Write("tokenizer.model", "");
  EXPECT_ERROR(Tokenizer::Load(folder_.path()), Code::kNotFound, "save_pretrained");
}

TEST_F(TokenizerFile, TakesAddedTokensFromTheConfiguration) {
  folder_.Write("tokenizer_config.json", R"({"added_tokens_decoder": {
      "10": {"content": "<z>"}, "3": {"content": "<x>", "rstrip": true},
      "4": {"content": "<y>", "special": true}}})");
  const Tokenizer tokenizer = ValueOf(LoadPatched(R"({"added_tokens": [{"content": "<x>"}]})"));
  EXPECT_EQ(ValueOf(tokenizer.Encode("a<x> b<y><z>")), Ids({0, 3, 1, 4, 5}));
  EXPECT_EQ(tokenizer.Decode({3, 4, 5}, true), "<x> <z>");
  EXPECT_EQ(tokenizer.TokenToId("<y>"), 4);
  EXPECT_EQ(tokenizer.TokenToId("<w>"), std::nullopt);

  folder_.Write("tokenizer_config.json", R"({"split_special_tokens": true})");
  EXPECT_ERROR(LoadPatched("{}"), Code::kUnsupported, "split_special_tokens");
}

}  // namespace
}  // namespace reprise::decode
