#include "decode/models/ranks.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <set>

#include "comm/group_state.h"
#include "decode/models/memory_plan.h"

namespace reprise::decode {

absl::StatusOr<std::shared_ptr<void>> ClaimRanks(const comm::Group& group) {
  static auto* const mutex = new std::mutex;
  static auto* const claimed = new std::set<void*>;
  void* const identity = &comm::GroupState::Of(group);
  const std::lock_guard lock(*mutex);
  if (!claimed->insert(identity).second) {
    return Error(Code::kInvalidArgument,
                 "an engine is using these ranks; destroy it first, or use another Group");
  }
  return std::shared_ptr<void>(identity, [group](void* held) {
    const std::lock_guard releasing(*mutex);
    claimed->erase(held);
  });
}

absl::StatusOr<Loading> Loading::Begin(const comm::Communicator& ranks, ModelOptions& options) {
  Loading loading(ranks.device());
  loading.ranks_ = ranks;
  REPRISE_ASSIGN_OR_RETURN(loading.claim_, ClaimRanks(ranks.group()));
  REPRISE_ASSIGN_OR_RETURN(const auto all, ExchangeValues(ranks.group(), options));
  options = all[0];
  return loading;
}

absl::StatusOr<ModelShare> Loading::Share(const ModelConfig& whole) const {
  return ranks_ ? ShareModel(whole, ranks_->rank(), ranks_->size()) : ShareModel(whole, 0, 1);
}

absl::Status Loading::SettlePlan(const ModelConfig& whole, MemoryPlan& plan) {
  if (ranks_ && End(absl::OkStatus()).ok()) agreed_ = LowerPlan(whole, plan);
  return agreed_;
}

absl::Status Loading::End(const absl::Status& own) {
  if (agreed_.ok()) agreed_ = ranks_ ? ranks_->group().Agree(own) : own;
  return agreed_;
}

absl::Status Loading::LowerPlan(const ModelConfig& whole, MemoryPlan& plan) const {
  const comm::Group& group = ranks_->group();
  const std::array<int64_t, 10> sizes = {fingerprint_,        whole.vocabulary,
                                         whole.hidden,        whole.layers,
                                         whole.heads,         whole.intermediate,
                                         whole.experts.count, whole.tied_head,
                                         plan.max_context,    static_cast<int64_t>(plan.dtype)};
  REPRISE_ASSIGN_OR_RETURN(const auto all_sizes, ExchangeValues(group, sizes));
  for (int rank = 1; rank < group.size(); ++rank) {
    if (all_sizes[rank] == all_sizes[0]) continue;
    return Error(Code::kInvalidArgument, "rank ", rank,
                 " has another model than rank 0; give every host the same checkpoint");
  }
  REPRISE_ASSIGN_OR_RETURN(const std::vector<MemoryPlan> plans, ExchangeValues(group, plan));
  for (const MemoryPlan& other : plans) {
    plan.kv_pages = std::min(plan.kv_pages, other.kv_pages);
    plan.prefill_chunk = std::min(plan.prefill_chunk, other.prefill_chunk);
    plan.scoring_chunk = std::min(plan.scoring_chunk, other.scoring_chunk);
  }
  SetKvPages(plan.kv_pages, plan);
  return absl::OkStatus();
}

}  // namespace reprise::decode
