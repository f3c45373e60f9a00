#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "checkpoint/scratch_folder.h"
#include "decode/tokenizer/byte_alphabet.h"
#include "tokenizer/fixtures.h"

namespace reprise::decode {
namespace {

using test::Ids;
using test::LoadFixture;
using test::StreamChunks;
using test::ValueOf;
using Chunks = std::vector<std::string>;

constexpr char kCrab[] = "\xF0\x9F\xA6\x80";
constexpr char kBad[] = "\uFFFD";

// Streams a byte-level vocabulary that consists of `pieces`, in order.
Chunks StreamPieces(const std::vector<std::string>& pieces) {
  Json json = Json::parse(R"({"model": {"merges": []}, "decoder": {"type": "ByteLevel"}})");
  Ids ids;
  for (const std::string& piece : pieces) {
    std::string token;
    AppendInByteAlphabet(piece, &token);
    json["model"]["vocab"][token] = ids.emplace_back(static_cast<int32_t>(ids.size()));
  }
  const test::ScratchFolder folder;
  folder.Write("tokenizer.json", json.dump());
  const Tokenizer tokenizer = ValueOf(Tokenizer::Load(folder.path()));
  Chunks chunks = StreamChunks(TextStream(tokenizer), ids);
  EXPECT_EQ(absl::StrJoin(chunks, ""), tokenizer.Decode(ids));
  return chunks;
}

Ids FallbackIds(const Tokenizer& tokenizer, const std::string& bytes) {
  Ids ids;
  for (const char byte : bytes) {
    ids.push_back(
        tokenizer.TokenToId(absl::StrFormat("<0x%02X>", static_cast<uint8_t>(byte))).value_or(-1));
  }
  return ids;
}

TEST(SplitCharacter, ArrivesWithItsLastByte) {
  const std::string crab = kCrab;
  for (size_t cut = 1; cut < crab.size(); ++cut) {
    EXPECT_EQ(StreamPieces({crab.substr(0, cut), crab.substr(cut)}), Chunks({"", crab, ""}));
  }
}

TEST(SplitCharacter, DoesNotHoldBackTheSpaceBeforeIt) {
  EXPECT_EQ(StreamPieces({" \xF0", "\x9F\xA6\x80!"}), Chunks({" ", "\U0001F980!", ""}));
}

TEST(SplitCharacter, CutOffByTheTokenLimitBecomesOneReplacement) {
  EXPECT_EQ(StreamPieces({"a\xF0", "\x9F\xA6"}), Chunks({"a", "", kBad}));
}

TEST(SplitCharacter, BadBytesAreReplacedAsSoonAsTheyAreKnown) {
  // A character cut short, a stray continuation, a surrogate and an overlong form.
  EXPECT_EQ(StreamPieces({"\xE2\x82", "x", "\x80", "\xED\xA0", "\xC0\xAF"}),
            Chunks({"", "\uFFFDx", kBad, "\uFFFD\uFFFD", "\uFFFD\uFFFD", ""}));
}

TEST(SplitCharacter, FallbackBytesAreJudgedAsARun) {
  const Tokenizer tokenizer = LoadFixture("llama2");
  Ids ids = FallbackIds(tokenizer, kCrab);
  ids.push_back(tokenizer.TokenToId("a").value_or(-1));
  EXPECT_EQ(StreamChunks(TextStream(tokenizer), ids), Chunks({"", "", "", "", "\U0001F980a", ""}));
  EXPECT_EQ(StreamChunks(TextStream(tokenizer), FallbackIds(tokenizer, "\n\xF0\x9F")),
            Chunks({"", "", "", "\uFFFD\uFFFD\uFFFD"}));
}

TEST(PrimedStream, KeepsTheLeadingSpaceAndRepeatsNothing) {
  for (const char* form : {"llama2", "metaspace_first", "plain_unknown", "gpt2"}) {
    const Tokenizer tokenizer = LoadFixture(form);
    for (const std::string prompt : {"The stream", "The \U0001F980"}) {
      const Ids prompt_ids = ValueOf(tokenizer.Encode(prompt));
      Ids rest = ValueOf(tokenizer.Encode(prompt + " runs"));
      rest.erase(rest.begin(), rest.begin() + prompt_ids.size());
      EXPECT_EQ(absl::StrJoin(StreamChunks(TextStream(tokenizer, true, prompt_ids), rest), ""),
                " runs")
          << form;
    }
  }
}

TEST(PrimedStream, CompletesACharacterThatThePromptBegan) {
  const Tokenizer tokenizer = LoadFixture("llama2");
  TextStream stream(tokenizer, true, FallbackIds(tokenizer, "\n\xF0\x9F"));
  EXPECT_EQ(StreamChunks(std::move(stream), FallbackIds(tokenizer, "\xA6\x80")),
            Chunks({"", "", kCrab}));
}

TEST(TextStream, IdsOutsideTheVocabularyGiveNoText) {
  const Tokenizer tokenizer = LoadFixture("qwen2");
  EXPECT_EQ(StreamChunks(TextStream(tokenizer), {tokenizer.vocab_size(), -1, INT32_MAX}),
            Chunks(4));
  EXPECT_NE(tokenizer.Decode({tokenizer.vocab_size() - 1}), "");
}

}  // namespace
}  // namespace reprise::decode
