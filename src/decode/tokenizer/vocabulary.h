// A BPE model's tokens, by id and by spelling, in about 15 bytes each beyond their text.
#ifndef REPRISE_DECODE_TOKENIZER_VOCABULARY_H_
#define REPRISE_DECODE_TOKENIZER_VOCABULARY_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/hash/hash.h"
#include "absl/strings/string_view.h"
#include "reprise/status.h"

namespace reprise::decode {

inline constexpr int32_t kNoToken = -1;

// Far above any model's vocabulary. It bounds the tables that a file can ask for.
inline constexpr int32_t kMaxTokenId = (1 << 22) - 1;

class Vocabulary {
 public:
  Vocabulary() = default;
  // The index points into the two vectors, whose elements a move leaves in place.
  Vocabulary(Vocabulary&&) = default;
  Vocabulary& operator=(Vocabulary&&) = default;

  // `token` is not empty. Refuses an id that is out of range or taken.
  absl::Status Add(absl::string_view token, int32_t id);

  // Call it once, after the last Add and before IdOf.
  absl::Status Index();

  // kNoToken if there is none.
  int32_t IdOf(absl::string_view token) const {
    const auto found = ids_.find(token);
    return found == ids_.end() ? kNoToken : *found;
  }

  // Empty if no token has that id.
  absl::string_view TokenOf(int32_t id) const {
    return static_cast<size_t>(id) < extents_.size()
               ? Spelling{text_.data(), extents_.data()}.Of(id)
               : absl::string_view();
  }

  // One more than the largest id.
  int32_t size() const { return static_cast<int32_t>(extents_.size()); }
  size_t longest_token_bytes() const { return longest_; }

 private:
  struct Extent {
    uint32_t start, length;
  };

  // Hashes and compares an id as its token.
  struct Spelling {
    using is_transparent = void;

    absl::string_view Of(int32_t id) const {
      return {text + extents[id].start, extents[id].length};
    }
    static absl::string_view Of(absl::string_view token) { return token; }

    template <class Key>
    size_t operator()(Key key) const {
      return absl::Hash<absl::string_view>()(Of(key));
    }
    template <class A, class B>
    bool operator()(A a, B b) const {
      return Of(a) == Of(b);
    }

    const char* text;
    const Extent* extents;
  };
  // A table keeps its two functions as members of distinct types.
  struct SameSpelling : Spelling {};
  using Ids = absl::flat_hash_set<int32_t, Spelling, SameSpelling>;

  std::vector<char> text_;
  std::vector<Extent> extents_;  // By id.
  Ids ids_;
  size_t longest_ = 0;
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_TOKENIZER_VOCABULARY_H_
