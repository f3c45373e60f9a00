#include "decode/tokenizer/vocabulary.h"

#include <algorithm>
#include <limits>

#include "decode/checkpoint/json.h"

namespace reprise::decode {

static_assert(kMaxJsonBytes <= std::numeric_limits<uint32_t>::max(), "an Extent is too small");

absl::Status Vocabulary::Add(absl::string_view token, int32_t id) {
  if (id < 0 || id > kMaxTokenId) {
    return Error(Code::kBadFile, "token ", Quoted(token), " has id ", id, ", outside 0 to ",
                 kMaxTokenId);
  }
  if (!TokenOf(id).empty()) {
    return Error(Code::kBadFile, "tokens ", Quoted(TokenOf(id)), " and ", Quoted(token),
                 " both have id ", id);
  }
  if (id >= size()) extents_.resize(id + 1);
  extents_[id] = {static_cast<uint32_t>(text_.size()), static_cast<uint32_t>(token.size())};
  longest_ = std::max(longest_, token.size());
  text_.insert(text_.end(), token.begin(), token.end());
  return absl::OkStatus();
}

absl::Status Vocabulary::Index() {
  if (extents_.empty()) return Error(Code::kBadFile, "the vocabulary is empty");
  const Spelling spelling = {text_.data(), extents_.data()};
  ids_ = Ids(0, spelling, SameSpelling{spelling});
  ids_.reserve(extents_.size());
  for (int32_t id = 0; id < size(); ++id) {
    if (!TokenOf(id).empty() && !ids_.insert(id).second) {
      return Error(Code::kBadFile, "token ", Quoted(TokenOf(id)), " has two ids");
    }
  }
  return absl::OkStatus();
}

}  // namespace reprise::decode
