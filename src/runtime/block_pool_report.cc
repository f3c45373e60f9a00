// What a pool says when it runs out of memory.
#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "runtime/block_pool.h"
#include "runtime/device_state.h"

namespace reprise::internal {

std::string BlockPool::LargestHolders() const {
  struct Holder {
    size_t bytes = 0;
    size_t buffers = 0;
    SourceLocation site;
  };
  std::map<std::pair<absl::string_view, int>, Holder> by_site;
  for (size_t i = 0; i < records_.size(); ++i) {
    const Block& block = records_[i];
    if (!block.allocated || &block == just_freed_) continue;
    Holder& holder = by_site[{block.site.file, block.site.line}];
    holder = {holder.bytes + block.size, holder.buffers + 1, block.site};
  }
  std::vector<Holder> holders;
  holders.reserve(by_site.size());
  for (const auto& [site, holder] : by_site) holders.push_back(holder);
  std::stable_sort(holders.begin(), holders.end(),
                   [](const Holder& a, const Holder& b) { return a.bytes > b.bytes; });

  constexpr size_t kListed = 3;
  std::string text;
  for (size_t i = 0; i < std::min(kListed, holders.size()); ++i) {
    const Holder& holder = holders[i];
    absl::StrAppend(&text, i == 0 ? "; the largest holders are " : ", ", holder.site.file, ":",
                    holder.site.line, " (", holder.bytes, " bytes in ", holder.buffers,
                    holder.buffers == 1 ? " buffer)" : " buffers)");
  }
  return text;
}

absl::Status BlockPool::OutOfMemory(size_t size) const {
  const bool pinned = kind_ == MemoryKind::kPinned;
  std::string bound = absl::StrCat("its limit is ", limit_);
  if (limit_ >= kMaxBlockSize) {
    if (upstream_ != nullptr) {
      bound = "its upstream has no more";
    } else if (pinned) {
      bound = "the host has no more to pin";
    } else {
      bound = absl::StrCat("the device has ", device_.handle().FreeMemory().value_or(0),
                           " free of ", device_.properties().total_memory);
    }
  }
  return Error(Code::kOutOfMemory, device_.name(), " is out of ", pinned ? "pinned " : "",
               "memory: ", size, " bytes were asked for; the pool has ", stats_.allocated_bytes,
               " in use and ", stats_.reserved_bytes, " reserved, and ", bound, LargestHolders());
}

}  // namespace reprise::internal
