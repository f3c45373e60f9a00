#include "reprise/ops/cache.h"

#include <algorithm>
#include <cstdint>

#include "ops/arguments.h"
#include "ops/attention_arguments.h"
#include "ops/launcher.h"
#include "reprise/copy.h"

namespace reprise::ops {
namespace {

constexpr int64_t kSwapScratchBytes = int64_t{64} << 20;

// The bytes of one page.
absl::StatusOr<int64_t> CheckPages(const TensorView& cache) {
  if (cache.rank() == 0 || cache.dim(0) == 0 || !cache.Select(0, 0).contiguous()) {
    return Invalid("cache is ", cache.ToString(),
                   ", but must have at least one page, and each page must be contiguous");
  }
  return cache.Select(0, 0).elements() * static_cast<int64_t>(SizeOf(cache.dtype()));
}

backend::PageList PagesOf(const TensorView& cache, const int32_t* numbers, int32_t step) {
  return {cache.data(), cache.stride(0) * static_cast<int64_t>(SizeOf(cache.dtype())), cache.dim(0),
          numbers, step};
}

absl::Status CheckSwap(bool outwards, const TensorView& host, const TensorView& cache,
                       const TensorView& pages) {
  REPRISE_RETURN_IF_ERROR(CheckTensor("pages", pages, DType::kI32, {kAny}));
  if (host.dtype() != cache.dtype() || host.rank() != cache.rank() || host.dim(0) != pages.dim(0) ||
      host.shape().subspan(1) != cache.shape().subspan(1) || !host.valid() || !host.contiguous()) {
    return Invalid("host is ", host.ToString(), ", but must be contiguous and hold ", pages.dim(0),
                   " pages like those of the cache, ", cache.ToString());
  }
  if (!host.empty() && host.memory().kind() != MemoryKind::kPinned) {
    return Invalid("host must be pinned memory; allocate it with Buffer::AllocatePinned");
  }
  return outwards ? CheckOutput("host", host, {&cache, &pages})
                  : CheckOutput("cache", cache, {&host, &pages});
}

// A kernel gathers or scatters the pages, and a copy takes them to or from the host.
absl::Status SwapPages(StreamView stream, const char* name, bool outwards, const TensorView& host,
                       const TensorView& cache, const TensorView& pages, SourceLocation where) {
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    REPRISE_ASSIGN_OR_RETURN(const int64_t page_bytes, CheckPages(cache));
    REPRISE_RETURN_IF_ERROR(CheckSwap(outwards, host, cache, pages));
    if (host.empty()) return absl::OkStatus();
    const int64_t batch = std::clamp<int64_t>(kSwapScratchBytes / page_bytes, 1, host.dim(0));
    REPRISE_ASSIGN_OR_RETURN(const Scratch scratch, launcher.AllocateScratch(batch * page_bytes));
    for (int64_t first = 0; first < host.dim(0); first += batch) {
      const int64_t count = std::min(batch, host.dim(0) - first);
      const BufferView pinned = host.Slice(0, first, count).memory();
      const BufferView staged =
          scratch.owner.size() != 0
              ? scratch.owner.Slice(0, pinned.size())
              : BufferView::Foreign(stream.device(), scratch.data, pinned.size());
      const backend::PageList scattered = PagesOf(cache, DataOf<int32_t>(pages) + first, 1);
      const backend::PageList gathered = {scratch.data, page_bytes, count, nullptr, 0};
      if (!outwards) REPRISE_RETURN_IF_ERROR(Copy(stream, staged, pinned, where));
      REPRISE_RETURN_IF_ERROR(launcher.Launch(
          &backend::KernelTable::copy_pages,
          backend::CopyPagesParams{count, page_bytes, outwards ? scattered : gathered,
                                   outwards ? gathered : scattered}));
      if (outwards) REPRISE_RETURN_IF_ERROR(Copy(stream, pinned, staged, where));
    }
    return absl::OkStatus();
  };
  // No kernel touches `host`, so it is left to the copies to declare.
  return RunOperator(stream, name, std::tie(cache, pages), std::tie(outwards), where, run);
}

}  // namespace

absl::Status WriteCache(StreamView stream, const WriteCacheArgs& args, SourceLocation where) {
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    const DType dtype = args.new_keys.dtype();
    REPRISE_RETURN_IF_ERROR(CheckFloat("new_keys", args.new_keys));
    REPRISE_RETURN_IF_ERROR(CheckCache(
        args.keys, args.values, dtype,
        {&args.new_keys, &args.new_values, &args.positions, &args.page_table, &args.row_starts}));
    REPRISE_RETURN_IF_ERROR(
        CheckTensor("new_keys", args.new_keys, dtype, {kAny, args.keys.dim(1), args.keys.dim(3)}));
    REPRISE_RETURN_IF_ERROR(
        CheckTensor("new_values", args.new_values, dtype, args.new_keys.shape()));
    REPRISE_ASSIGN_OR_RETURN(const backend::AttentionParams cache,
                             CheckPlaces(args.new_keys.dim(0), args.positions, args.page_table,
                                         args.row_starts, args.keys, args.values));
    if (cache.rows.rows == 0) return absl::OkStatus();
    return launcher.Launch(
        &backend::KernelTable::write_cache,
        backend::WriteCacheParams{cache, HeadRowsOf(args.new_keys), HeadRowsOf(args.new_values)});
  };
  return RunOperator(stream, "WriteCache",
                     std::tie(args.new_keys, args.new_values, args.positions, args.page_table,
                              args.row_starts, args.keys, args.values),
                     std::tie(), where, run);
}

absl::Status CopyPages(StreamView stream, const TensorView& cache, const TensorView& pairs,
                       SourceLocation where) {
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    REPRISE_ASSIGN_OR_RETURN(const int64_t page_bytes, CheckPages(cache));
    REPRISE_RETURN_IF_ERROR(CheckTensor("pairs", pairs, DType::kI32, {kAny, 2}));
    if (!pairs.contiguous()) return Invalid("pairs must be contiguous");
    REPRISE_RETURN_IF_ERROR(CheckOutput("cache", cache, {&pairs}));
    if (pairs.empty() || page_bytes == 0) return absl::OkStatus();
    const int32_t* const numbers = DataOf<int32_t>(pairs);
    return launcher.Launch(
        &backend::KernelTable::copy_pages,
        backend::CopyPagesParams{pairs.dim(0), page_bytes, PagesOf(cache, numbers, 2),
                                 PagesOf(cache, numbers + 1, 2)});
  };
  return RunOperator(stream, "CopyPages", std::tie(cache, pairs), std::tie(), where, run);
}

absl::Status SwapPagesOut(StreamView stream, const TensorView& host, const TensorView& cache,
                          const TensorView& pages, SourceLocation where) {
  return SwapPages(stream, "SwapPagesOut", /*outwards=*/true, host, cache, pages, where);
}

absl::Status SwapPagesIn(StreamView stream, const TensorView& cache, const TensorView& host,
                         const TensorView& pages, SourceLocation where) {
  return SwapPages(stream, "SwapPagesIn", /*outwards=*/false, host, cache, pages, where);
}

}  // namespace reprise::ops
