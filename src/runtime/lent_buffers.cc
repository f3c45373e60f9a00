#include "runtime/lent_buffers.h"

namespace reprise::internal {

std::optional<Allocation> LentBuffers::Find(const void* data) {
  auto entry = loans_.find(data);
  if (entry == loans_.end() || Escaped(entry->second)) {
    if (!in_order_.has_value()) {
      in_order_.emplace();
      for (const auto& [start, loan] : loans_) in_order_->insert(start);
    }
    auto start = in_order_->upper_bound(data);
    do {
      if (start == in_order_->begin()) return std::nullopt;
      entry = loans_.find(*--start);
    } while (Escaped(entry->second));
  }
  return entry->second;
}

}  // namespace reprise::internal
