// The tokenizers in data/, which scripts/make_tokenizer_fixtures.py writes.
#ifndef REPRISE_TESTS_TOKENIZER_FIXTURES_H_
#define REPRISE_TESTS_TOKENIZER_FIXTURES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "decode/checkpoint/json.h"
#include "reprise/decode/tokenizer.h"
#include "support/test_support.h"

namespace reprise::test {

using Ids = std::vector<int32_t>;

inline std::string FixtureFolder(const std::string& form) {
  return REPRISE_TOKENIZER_DATA "/" + form;
}

inline decode::Tokenizer LoadFixture(const std::string& form) {
  return ValueOf(decode::Tokenizer::Load(FixtureFolder(form)));
}

// The chunk of each id, and then that of Finish.
inline std::vector<std::string> StreamChunks(decode::TextStream stream, const Ids& ids) {
  std::vector<std::string> chunks;
  for (const int32_t id : ids) chunks.push_back(stream.Push(id));
  chunks.push_back(stream.Finish());
  for (const std::string& chunk : chunks) {
    EXPECT_NO_THROW(decode::Json(chunk).dump()) << "a chunk is not valid UTF-8";
  }
  return chunks;
}

}  // namespace reprise::test

#endif  // REPRISE_TESTS_TOKENIZER_FIXTURES_H_
