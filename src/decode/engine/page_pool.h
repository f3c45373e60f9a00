// Who holds each page of the KV cache, and which pages hold a prefix that can be used again.
#ifndef REPRISE_DECODE_ENGINE_PAGE_POOL_H_
#define REPRISE_DECODE_ENGINE_PAGE_POOL_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <unordered_map>
#include <vector>

#include "absl/types/span.h"
#include "reprise/decode/model.h"

namespace reprise::decode {

// Names a run of whole pages from position 0. No id is used twice, so a page cannot be reached
// through a prefix that was evicted.
using PrefixId = uint64_t;

// The empty prefixes. Longrope gives long prompts other keys, so the two share nothing.
inline constexpr PrefixId kShortRopeRoot = 0;
inline constexpr PrefixId kLongRopeRoot = 1;

// Threads: one caller at a time.
class PagePool {
 public:
  struct Key {
    friend bool operator==(const Key& a, const Key& b) {
      return a.before == b.before && a.tokens == b.tokens;
    }

    PrefixId before;
    std::array<int32_t, kPageTokens> tokens;
  };
  using Hash = size_t (*)(const Key&);

  struct Match {
    std::vector<int32_t> pages;
    PrefixId prefix;
    int64_t unheld = 0;  // How many of the pages count as available until they are shared.
  };

  static size_t HashKey(const Key& key);
  explicit PagePool(int64_t pages, Hash hash = HashKey) : capacity_(pages), index_(0, hash) {}

  int64_t available() const { return free_pages() + cached_pages(); }
  int64_t used_pages() const { return capacity_ - available(); }
  int64_t cached_pages() const { return static_cast<int64_t>(unheld_.size()); }
  int64_t free_pages() const {
    return capacity_ - static_cast<int64_t>(pages_.size() - free_.size());
  }

  // Needs available() > 0. Takes a freed page, or else a fresh one, or else the cached one that has
  // been unheld for longest.
  int32_t Take();
  void Share(int32_t page);
  void Release(int32_t page);

  // The cached pages that `tokens` begin with, after `root`.
  Match Find(PrefixId root, absl::Span<const int32_t> tokens) const;
  // Offers a held page that is full of the first tokens of `tokens`, and returns the prefix that
  // ends with it. If another page already holds the same, that one stays the cached one.
  PrefixId Publish(int32_t page, PrefixId before, absl::Span<const int32_t> tokens);

 private:
  struct Page {
    int32_t holders = 0;
    const Key* key = nullptr;  // In index_, while the page is cached.
    PrefixId prefix = 0;
    std::list<int32_t>::iterator place;  // In unheld_, while it is there.
  };

  int64_t capacity_;
  std::vector<Page> pages_;  // Those that have ever been taken.
  std::vector<int32_t> free_;
  std::list<int32_t> unheld_;
  std::unordered_map<Key, int32_t, Hash> index_;
  PrefixId last_prefix_ = kLongRopeRoot;
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_ENGINE_PAGE_POOL_H_
