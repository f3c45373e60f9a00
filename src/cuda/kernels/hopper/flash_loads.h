// Moving queries, keys and values into a flash attention block's panels.
#ifndef REPRISE_CUDA_KERNELS_HOPPER_FLASH_LOADS_H_
#define REPRISE_CUDA_KERNELS_HOPPER_FLASH_LOADS_H_

#include <cstdint>

#include "cuda/kernels/hopper/flash_tile.h"
#include "cuda/kernels/overlapped.h"
#include "cuda/kernels/team_prologue.h"

namespace reprise::gpu {

template <class T, int kHeadSize>
using VectorPrologue = TeamPrologue<T,
                                    kHeadSize <= 64    ? 4
                                    : kHeadSize <= 128 ? 8
                                                       : 16,
                                    kVectorSize<T>>;

// Each consumer warp normalises and rotates the 16 queries that it will multiply.
template <class T, int kHeadSize>
__device__ __forceinline__ void StageQueries(const FlashLaunch& launch, const FlashTask& task,
                                             FlashShared<kHeadSize>& shared) {
  using Prologue = VectorPrologue<T, kHeadSize>;
  constexpr int kLanes = Prologue::kTeamLanes;
  constexpr int kTeams = kGroupLanes / kLanes;
  constexpr int kBatch = kHeadSize == 64 ? 2 : 4;  // A team's queries whose loads fly together.

  const Prologue prologue(launch.paged);
  const auto gain = prologue.LoadGain(launch.paged.query_norm);
  const int thread = static_cast<int>(threadIdx.x);
  const auto store = [&](int query, int column, const auto& part) {
    if (column >= kHeadSize) return;
    uint4 vector = {};
    if (column < launch.params.head_size) memcpy(&vector, &part, sizeof(vector));
    shared.queries[column / kPanelColumns].At(query, column % kPanelColumns / kVectorSize<T>) =
        vector;
  };
#pragma unroll 1
  for (int done = 0; done < 16; done += kBatch * kTeams) {
    const int first = thread / kGroupLanes * 16 + done + thread % kGroupLanes / kLanes;
    typename Prologue::template Share<T> heads[kBatch] = {};
    typename Prologue::template Share<float> angles[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const FlashQuery query = task.about[first + i * kTeams];
      if (query.visible.last < 0) continue;
      heads[i] = prologue.Load(HeadAt<T>(launch.params.queries, query.row, query.head));
      angles[i] = prologue.LoadAngles(query.visible.last);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (launch.is_paged()) heads[i] = prologue.Prepare(heads[i], gain, angles[i]);
      store(first + i * kTeams, prologue.low(), heads[i].low);
      store(first + i * kTeams, prologue.high(), heads[i].high);
    }
  }
  PublishToAsyncUnits();
}

// The producer warpgroup. It describes each task, a thread for each query. Its first warp then
// starts the copies, a lane for each page.
template <class T, int kHeadSize>
class KeyFeeder {
 public:
  using Shared = FlashShared<kHeadSize>;

  __device__ __forceinline__ KeyFeeder(const FlashLaunch& launch, Shared& shared)
      : launch_(launch), shared_(shared) {}

  __device__ __forceinline__ void Run() {
    if (launch_.reads_indices()) Overlapped::WaitForPrevious();
    for (int round = 0; launch_.TaskOf(round) >= 0; ++round) {
      task_ = &shared_.tasks[round % 2];
      shared_.task_ring.WaitForRoom(round);
      Describe(launch_.TaskOf(round));
      shared_.task_ring.Filled(round).Arrive();
      if (round == 0) Overlapped::WaitForPrevious();
      for (int pass = 0; pass < passes_; ++pass, ++turn_) Feed(first_key_ + pass * Shared::kKeys);
    }
  }

 private:
  static constexpr int kProducers = 3;  // Their barrier.

  __device__ __forceinline__ void Describe(unsigned index) {
    const auto splits = static_cast<unsigned>(launch_.splits);
    const auto kv_heads = static_cast<unsigned>(launch_.params.kv_heads);
    const backend::SequenceTiles::Tile tile = launch_.tiles().Find(index / splits / kv_heads);
    kv_head_ = static_cast<int>(index / splits % kv_heads);
    sequence_ = tile.sequence;
    FlashQuery own = {{0, KeyRange::kNone}, 0, 0};
    if (thread_ < tile.items) {
      own.row = tile.rows.begin + (tile.first_item + thread_) / launch_.group();
      own.head = kv_head_ * launch_.group() + (tile.first_item + thread_) % launch_.group();
      own.visible = VisibleTo(own.row);
      const T* const query = HeadAt<T>(launch_.params.queries, own.row, own.head);
      for (int column = 0; column < launch_.params.head_size; column += kPanelColumns) {
        Overlapped::PrefetchLine(query + column);
      }
    }
    task_->about[thread_] = own;
    const bool sees = own.visible.last >= 0;
    const KeyRange any = {__reduce_min_sync(~0U, sees ? own.visible.first : INT_MAX),
                          __reduce_max_sync(~0U, own.visible.last)};
    const KeyRange all = {__reduce_max_sync(~0U, own.visible.first),
                          __reduce_min_sync(~0U, sees ? own.visible.last : INT_MAX)};
    if (thread_ % kGroupLanes == 0) {
      task_->any[thread_ / kGroupLanes] = any;
      task_->all[thread_ / kGroupLanes] = all;
    }
    if (thread_ == 0) task_->spoilt = {INT_MAX, -1};
    MeetAt(kProducers, kWarpgroupThreads);
    PlanPasses(static_cast<int>(index % splits));
    if (thread_ != 0) return;
    task_->queries = tile.items;
    task_->split = static_cast<int>(index % splits);
    task_->first_key = first_key_;
    task_->passes = passes_;
  }

  __device__ __forceinline__ KeyRange VisibleTo(int row) const {
    const backend::RowRange seen = launch_.is_paged() ? KeysSeen(launch_.paged, sequence_, row)
                                                      : KeysSeen(launch_.params, sequence_, row);
    if (launch_.is_paged() && IsOutOfReach(launch_.paged, sequence_, row)) {
      return {0, KeyRange::kSpoilt};
    }
    return {seen.begin, seen.end - 1};
  }

  __device__ __forceinline__ void PlanPasses(int split) {
    seen_ = task_->any[0];
    seen_by_all_ = task_->all[0];
#pragma unroll
    for (int i = 1; i < 4; ++i) {
      seen_ = {min(seen_.first, task_->any[i].first), max(seen_.last, task_->any[i].last)};
      seen_by_all_ = {max(seen_by_all_.first, task_->all[i].first),
                      min(seen_by_all_.last, task_->all[i].last)};
    }
    passes_ = 0;
    if (seen_.last < 0) return;
    const int first = launch_.is_paged() ? seen_.first & -launch_.keys_per_copy : seen_.first;
    const int passes = (seen_.last - first) / Shared::kKeys + 1;
    const int before = passes * split / launch_.splits;
    first_key_ = first + before * Shared::kKeys;
    passes_ = passes * (split + 1) / launch_.splits - before;
  }

  __device__ __forceinline__ void Feed(int start) {
    const bool masked = start < seen_by_all_.first || start + Shared::kKeys - 1 > seen_by_all_.last;
    auto& values = shared_.values[shared_.value_ring.Stage(turn_)];
    PhaseBarrier& values_filled = shared_.value_ring.Filled(turn_);
    if (thread_ < kGroupLanes) {
      const int own_matrix = MatrixOf(start, thread_);
      shared_.key_ring.WaitForRoom(turn_);
      Copy(launch_.keys, start, own_matrix, shared_.keys[shared_.key_ring.Stage(turn_)],
           shared_.key_ring.Filled(turn_));
      shared_.value_ring.WaitForRoom(turn_);
      Copy(launch_.values, start, own_matrix, values, masked ? shared_.unchecked : values_filled);
    }
    if (!masked) return;
    MeetAt(kProducers, kWarpgroupThreads);
    shared_.unchecked.Wait(checks_++ & 1);
    ClearNonFinite(values, start);
    PublishToAsyncUnits();
    MeetAt(kProducers, kWarpgroupThreads);
    if (thread_ == 0) values_filled.Arrive();
  }

  __device__ __forceinline__ void Spoil(int first, int last) {
    if (last < seen_.first || first > seen_.last) return;
    atomicMin(&task_->spoilt.first, first);
    atomicMax(&task_->spoilt.last, last);
  }

  // Where the `index`th copy of a pass comes from. -1 lies outside the map, and so gives zeros.
  __device__ __forceinline__ int MatrixOf(int start, int index) {
    if (!launch_.is_paged()) return kv_head_;
    const backend::AttentionParams& paged = launch_.paged;
    const int key = start + index * launch_.keys_per_copy;
    if (key > seen_.last || key >= start + Shared::kKeys) return -1;
    const int page =
        paged.page_table[int64_t{sequence_} * paged.table_width + key / paged.page_size];
    if (page >= 0 && page < paged.page_count) return page;
    Spoil(key, key + launch_.keys_per_copy - 1);
    return -1;
  }

  __device__ __forceinline__ void Copy(const CUtensorMap& map, int start, int matrix,
                                       typename Shared::Pass& pass, PhaseBarrier& landed) {
    const int page_size = launch_.paged.page_size;
    for (int index = thread_; index * launch_.keys_per_copy < Shared::kKeys; index += kGroupLanes) {
      if (index != thread_) matrix = MatrixOf(start, index);
      const int slot = index * launch_.keys_per_copy;
      const int row =
          launch_.is_paged() ? kv_head_ * page_size + ((start + slot) & (page_size - 1)) : start;
#pragma unroll
      for (int panel = 0; panel < Shared::kPanels; ++panel) {
        StartTileCopy(pass[panel].vectors[slot], map, matrix, row, panel * kPanelColumns, landed);
      }
    }
    __syncwarp();
    if (thread_ == 0) landed.ArriveExpecting(sizeof(pass));
  }

  // A masked value is still multiplied, by zero, so one that is not finite would spoil queries that
  // cannot see it. It is cleared instead, and only those that should see it are spoilt.
  __device__ __forceinline__ void ClearNonFinite(typename Shared::Pass& pass, int start) {
    // An exponent of all ones carries into the sign's place.
    constexpr unsigned kExponents = std::is_same_v<T, Half> ? 0x7c007c00 : 0x7f807f80;
    const auto carries = [](unsigned pair) {
      return (pair & kExponents) + (0x80008000 - kExponents);
    };
#pragma unroll 2
    for (int row = thread_ / 8; row < Shared::kKeys; row += kWarpgroupThreads / 8) {
      if (start + row >= seen_by_all_.first && start + row <= seen_by_all_.last) continue;
#pragma unroll
      for (auto& panel : pass) {
        uint4& v = panel.vectors[row][thread_ % 8];
        if (((carries(v.x) | carries(v.y) | carries(v.z) | carries(v.w)) & 0x80008000) == 0) {
          continue;
        }
        v = {};
        Spoil(start + row, start + row);
      }
    }
  }

  const FlashLaunch& launch_;
  Shared& shared_;

  const int thread_ = static_cast<int>(threadIdx.x) % kWarpgroupThreads;
  unsigned turn_ = 0, checks_ = 0;
  FlashTask* task_ = nullptr;
  int sequence_ = 0, kv_head_ = 0, first_key_ = 0, passes_ = 0;
  KeyRange seen_ = {}, seen_by_all_ = {};
};

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_HOPPER_FLASH_LOADS_H_
