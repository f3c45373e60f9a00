// What the ranks of a split model settle among themselves.
#ifndef REPRISE_DECODE_MODELS_RANKS_H_
#define REPRISE_DECODE_MODELS_RANKS_H_

#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "decode/models/share.h"
#include "reprise/comm/communicator.h"
#include "reprise/decode/model.h"

namespace reprise::decode {

// Keeps the group's calls to the caller until the result is dropped, since an engine makes them
// from a thread of its own. It is an error while another has them.
absl::StatusOr<std::shared_ptr<void>> ClaimRanks(const comm::Group& group);

// Every rank's value, in order of rank. Collective.
template <class T>
absl::StatusOr<std::vector<T>> ExchangeValues(const comm::Group& group, const T& own) {
  static_assert(std::is_trivially_copyable_v<T>);
  REPRISE_ASSIGN_OR_RETURN(const std::vector<std::string> all,
                           group.Exchange({reinterpret_cast<const char*>(&own), sizeof(T)}));
  std::vector<T> values(all.size(), own);
  for (size_t rank = 0; rank < all.size(); ++rank) {
    if (all[rank].size() != sizeof(T)) {
      return Error(Code::kInvalidArgument, "rank ", rank,
                   " made another call; give every rank the same build and the same calls");
    }
    std::memcpy(static_cast<void*>(&values[rank]), all[rank].data(), sizeof(T));
  }
  return values;
}

// The load of a whole model onto a device, or of one rank's share. A rank may fail at any point, as
// long as it then calls End, which tells the others.
class Loading {
 public:
  explicit Loading(Device device) : device_(device) {}
  // Collective. Replaces `options` with rank 0's.
  static absl::StatusOr<Loading> Begin(const comm::Communicator& ranks, ModelOptions& options);

  Device device() const { return device_; }
  const std::optional<comm::Communicator>& ranks() const { return ranks_; }
  absl::StatusOr<ModelShare> Share(const ModelConfig& whole) const;
  // SettlePlan refuses ranks whose checkpoints differ in it.
  void set_fingerprint(size_t fingerprint) { fingerprint_ = static_cast<int64_t>(fingerprint); }

  // Lowers the plan's pages and chunks to those that every rank has room for. Ranks that share
  // memory have all measured it once this returns.
  absl::Status SettlePlan(const ModelConfig& whole, MemoryPlan& plan);
  absl::Status End(const absl::Status& own);

 private:
  absl::Status LowerPlan(const ModelConfig& whole, MemoryPlan& plan) const;

  Device device_;
  std::optional<comm::Communicator> ranks_;
  std::shared_ptr<void> claim_;
  int64_t fingerprint_ = 0;
  absl::Status agreed_;  // An error here is one that all ranks know of.
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_MODELS_RANKS_H_
