#include "decode/models/weight_source.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <utility>

#include "decode/models/memory_plan.h"
#include "reprise/copy.h"
#include "reprise/ops/gemm.h"
#include "reprise/pool.h"

namespace reprise::decode {
namespace {

// Deferred only where the system has no thread to spare.
constexpr std::launch kOnAThread = std::launch::async | std::launch::deferred;

// One thread reads a file at a small share of what a disk, memory or the bus can carry.
size_t ReadingThreads(Device device, size_t bytes) {
  constexpr size_t kMostThreads = 8;
  constexpr size_t kBytesWorthAThread = size_t{32} << 20;
  const size_t processors = device.Supports(Feature::kHostAddressable)
                                ? device.properties().multiprocessors
                                : std::thread::hardware_concurrency();
  return std::min({processors, kMostThreads, bytes / kBytesWorthAThread});
}

// A GPU's BLAS spends a tenth of a second on its first product, which the first prompt would wait
// for. These sizes take nothing from the range that is reserved for the weights.
absl::Status StartBlas(Device device, DType dtype) {
  constexpr int64_t kSide = 256;
  REPRISE_ASSIGN_OR_RETURN(const Stream stream, Stream::Create(device));
  REPRISE_ASSIGN_OR_RETURN(const Tensor in, Tensor::Allocate(stream, dtype, {kSide, kSide}));
  REPRISE_ASSIGN_OR_RETURN(const Tensor out, Tensor::Allocate(stream, dtype, {kSide, kSide}));
  REPRISE_RETURN_IF_ERROR(Fill(stream, in.view().memory(), 0));
  REPRISE_RETURN_IF_ERROR(ops::Matmul(stream, out, in, in.view().Transpose(0, 1)));
  return stream.Synchronize();
}

// Hands out weights to threads, until none is left or one has failed.
class WeightQueue {
 public:
  WeightQueue(DType dtype, const WeightSource& source) : dtype_(dtype), source_(source) {}

  void Add(const WeightSpec& spec) {
    specs_.push_back(&spec);
    bytes_ += spec.bytes(dtype_);
  }
  size_t bytes() const { return bytes_; }

  absl::Status Work(StreamView stream) {
    const MakeWeight make = source_.new_maker();
    for (size_t index = next_++; index < specs_.size(); index = next_++) {
      const WeightSpec& spec = *specs_[index];
      absl::StatusOr<ops::Weight> weight = make(stream, spec, spec.dtype(dtype_));
      if (!weight.ok()) {
        next_ = specs_.size();
        return weight.status();
      }
      *spec.target = *std::move(weight);
    }
    return absl::OkStatus();
  }

 private:
  const DType dtype_;
  const WeightSource& source_;
  std::vector<const WeightSpec*> specs_;
  size_t bytes_ = 0;
  std::atomic<size_t> next_ = 0;
};

absl::Status ReadOnThreads(StreamView stream, const MemoryPlan& plan, WeightQueue& queue) {
  const Device device = stream.device();
  // A helper that cannot start leaves its share to the others.
  const auto help = [&] {
    const absl::StatusOr<Stream> own = Stream::Create(device);
    return own.ok() ? queue.Work(*own) : absl::OkStatus();
  };
  std::vector<std::future<absl::Status>> helpers;
  for (size_t thread = 1; thread < ReadingThreads(device, queue.bytes()); ++thread) {
    helpers.push_back(std::async(kOnAThread, help));
  }
  // BLAS takes about 75 MB, which short prompts never need and a smaller model would notice.
  constexpr size_t kBytesThatHideBlas = size_t{4} << 30;
  std::future<absl::Status> blas;
  if (plan.weight_bytes >= kBytesThatHideBlas && !device.Supports(Feature::kHostAddressable)) {
    blas = std::async(kOnAThread, StartBlas, device, plan.dtype);
  }
  absl::Status status = queue.Work(stream);
  for (std::future<absl::Status>& helper : helpers) status.Update(helper.get());
  // If it failed, the first product that needs BLAS tries again.
  if (blas.valid()) blas.wait();
  return status.ok() && !helpers.empty() ? device.pool().Trim() : status;
}

}  // namespace

absl::Status MakeWeights(StreamView stream, const std::vector<WeightSpec>& specs,
                         const MemoryPlan& plan, const WeightSource& source) {
  WeightQueue large(plan.dtype, source);
  WeightQueue small(plan.dtype, source);
  for (const WeightSpec& spec : specs) {
    (PackedBytes(spec.bytes(plan.dtype)) == 0 ? small : large).Add(spec);
  }
  REPRISE_RETURN_IF_ERROR(source.reads_files ? ReadOnThreads(stream, plan, large)
                                             : large.Work(stream));
  // Among the threads' staging, small weights would keep the pool from returning it.
  if (stream.device().Supports(Feature::kHostAddressable)) {
    REPRISE_RETURN_IF_ERROR(stream.device().pool().ReserveForSmall(small.bytes()));
  }
  return small.Work(stream);
}

}  // namespace reprise::decode
