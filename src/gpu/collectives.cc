// The collectives plug-in for every vendor with NCCL or a twin of it. It is compiled once for each.
#include <cstring>

#include "gpu/collective_signatures.h"

namespace reprise::gpu {
namespace {

using backend::Result;

class GpuCollectives final : public backend::CollectiveLibrary {
 public:
  const char* name() override { return REPRISE_CCL_TEXT(REPRISE_GPU_CCL); }
  bool HasBf16() override { return REPRISE_GPU_CCL_LEVEL >= 3; }
  bool HasAverage() override { return REPRISE_GPU_CCL_LEVEL >= 2; }

  Result MakeId(Id* id) override {
    NativeId native = {};
    const Result result = REPRISE_CCL_CALL(GetUniqueId, &native);
    std::memcpy(id->bytes, &native, sizeof(native));
    return result;
  }

  Result Join(const Id& id, int rank, int size, Handle* handle) override {
    NativeId native = {};
    std::memcpy(&native, id.bytes, sizeof(native));
    NativeCommunicator ranks = nullptr;
    REPRISE_GPU_TRY(REPRISE_CCL_CALL(CommInitRank, &ranks, size, native, rank));
    *handle = ranks;
    return {};
  }

  Result Run(Handle handle, const backend::Collective& call, void* stream) override {
    return RunCollective(Ranks(handle), call, static_cast<NativeStream>(stream));
  }

  Result GetAsyncError(Handle handle) override {
    auto error = REPRISE_CCL(Success);
    REPRISE_GPU_TRY(REPRISE_CCL_CALL(CommGetAsyncError, Ranks(handle), &error));
    return CollectiveResult(error, "a queued collective");
  }

  Result Destroy(Handle handle) override { return REPRISE_CCL_CALL(CommDestroy, Ranks(handle)); }
  Result Abort(Handle handle) override { return REPRISE_CCL_CALL(CommAbort, Ranks(handle)); }

 private:
  using NativeId = REPRISE_CCL(UniqueId);
  static_assert(sizeof(NativeId) <= sizeof(Id));

  static NativeCommunicator Ranks(Handle handle) { return static_cast<NativeCommunicator>(handle); }
};

}  // namespace
}  // namespace reprise::gpu

reprise::backend::CollectiveLibrary* RepriseGetCollectives(int version) {
  static reprise::gpu::GpuCollectives library;
  return version == reprise::backend::kCollectivesVersion ? &library : nullptr;
}
