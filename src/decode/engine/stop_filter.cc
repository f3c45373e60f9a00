#include "decode/engine/stop_filter.h"

#include <algorithm>

#include "absl/strings/match.h"

namespace reprise::decode {

std::string StopFilter::Push(absl::string_view text) {
  if (stopped_) return "";
  held_.append(text.data(), text.size());
  size_t cut = std::string::npos;
  for (const std::string& stop : stops_) cut = std::min(cut, held_.find(stop));
  if (cut != std::string::npos) {
    stopped_ = true;
    return Finish().substr(0, cut);
  }
  cut = 0;
  while (cut < held_.size() && !BeginsAStop(absl::string_view{held_}.substr(cut))) ++cut;
  std::string released = held_.substr(0, cut);
  held_.erase(0, cut);
  return released;
}

bool StopFilter::BeginsAStop(absl::string_view tail) const {
  return std::any_of(stops_.begin(), stops_.end(),
                     [&](const std::string& stop) { return absl::StartsWith(stop, tail); });
}

}  // namespace reprise::decode
