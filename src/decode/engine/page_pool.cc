#include "decode/engine/page_pool.h"

#include <algorithm>
#include <tuple>

#include "absl/hash/hash.h"

namespace reprise::decode {
namespace {

PagePool::Key KeyOf(PrefixId before, absl::Span<const int32_t> tokens) {
  PagePool::Key key = {before, {}};
  std::copy_n(tokens.begin(), kPageTokens, key.tokens.begin());
  return key;
}

}  // namespace

size_t PagePool::HashKey(const Key& key) {
  const auto parts = std::tie(key.before, key.tokens);
  return absl::Hash<decltype(parts)>()(parts);
}

int32_t PagePool::Take() {
  auto page = static_cast<int32_t>(pages_.size());
  if (!free_.empty()) {
    page = free_.back();
    free_.pop_back();
  } else if (page < capacity_) {
    pages_.emplace_back();
  } else {
    page = unheld_.front();
    unheld_.pop_front();
    index_.erase(index_.find(*pages_[page].key));
    pages_[page].key = nullptr;
  }
  pages_[page].holders = 1;
  return page;
}

void PagePool::Share(int32_t page) {
  if (pages_[page].holders++ == 0) unheld_.erase(pages_[page].place);
}

void PagePool::Release(int32_t page) {
  if (--pages_[page].holders > 0) return;
  if (pages_[page].key == nullptr) {
    free_.push_back(page);
  } else {
    pages_[page].place = unheld_.insert(unheld_.end(), page);
  }
}

PagePool::Match PagePool::Find(PrefixId root, absl::Span<const int32_t> tokens) const {
  Match match = {{}, root};
  for (; tokens.size() >= kPageTokens; tokens.remove_prefix(kPageTokens)) {
    const auto found = index_.find(KeyOf(match.prefix, tokens));
    if (found == index_.end()) break;
    const Page& page = pages_[found->second];
    match.pages.push_back(found->second);
    match.prefix = page.prefix;
    if (page.holders == 0) ++match.unheld;
  }
  return match;
}

PrefixId PagePool::Publish(int32_t page, PrefixId before, absl::Span<const int32_t> tokens) {
  const auto [entry, is_new] = index_.try_emplace(KeyOf(before, tokens), page);
  if (is_new) {
    pages_[page].key = &entry->first;
    pages_[page].prefix = ++last_prefix_;
  }
  return pages_[entry->second].prefix;
}

}  // namespace reprise::decode
