#include "reprise/ops/attention.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "harness/suite.h"
#include "reprise/ops/cache.h"
#include "reprise/ops/rope.h"

namespace reprise::benchmarks {
namespace {

constexpr int64_t kAttentionPage = 16;

struct AttentionShape {
  // Each sequence has `rows` and `keys`, or if ragged, an even step more than the one before.
  std::vector<int32_t> Starts(int64_t longest) const {
    std::vector<int32_t> starts = {0};
    for (int64_t s = 1; s <= sequences; ++s) {
      const int64_t length = ragged ? (longest * s + sequences - 1) / sequences : longest;
      starts.push_back(starts.back() + static_cast<int32_t>(length));
    }
    return starts;
  }

  std::vector<Parameter> Parameters() const {
    return {{"sequences", sequences}, {"rows", rows},         {"keys", keys},
            {"heads", heads},         {"kv_heads", kv_heads}, {"head_size", head_size},
            {"dtype", dtype},         {"ragged", ragged},     {"window", window}};
  }

  // With one row for each sequence, reading the keys and values is all the work.
  void CountDecodeBytes(Operands& make) const {
    if (rows != 1) return;
    const int64_t seen = Starts(window > 0 ? std::min(window, keys) : keys).back();
    make.Moves(2 * seen * kv_heads * head_size * SizeOf(dtype));
    make.Cold();
  }

  int64_t sequences, rows, keys, heads, kv_heads, head_size;
  DType dtype = DType::kBf16;
  bool ragged = false;
  int64_t window = 0;
};

std::vector<int32_t> ShuffledPageNumbers(int64_t count) {
  std::vector<int32_t> pages(count);
  std::iota(pages.begin(), pages.end(), 0);
  std::shuffle(pages.begin(), pages.end(), std::mt19937_64(count));
  return pages;
}

// Sets what AttentionArgs and WriteCacheArgs share. The rows are their sequences' last.
template <class Args>
void MakePagedCache(Operands& make, const AttentionShape& s, Args& args) {
  const int64_t width = (s.keys - 1) / kAttentionPage + 1;
  const std::vector<int32_t> rows = s.Starts(s.rows);
  const std::vector<int32_t> keys = s.Starts(s.keys);
  std::vector<int32_t> positions;
  for (int64_t i = 0; i < s.sequences; ++i) {
    for (int32_t row = rows[i]; row < rows[i + 1]; ++row) {
      positions.push_back(keys[i + 1] - keys[i] - (rows[i + 1] - row));
    }
  }
  args.positions = make.Integers(positions);
  args.page_table = make.FromHost(DType::kI32, {s.sequences, width},
                                  ShuffledPageNumbers(s.sequences * width).data());
  if (s.ragged && s.rows > 1) args.row_starts = make.Integers(rows);
  for (TensorView* pages : {&args.keys, &args.values}) {
    *pages = make.Random(s.dtype, {s.sequences * width, s.kv_heads, kAttentionPage, s.head_size});
  }
}

REPRISE_BENCHMARKS(PagedAttention) {
  const auto add = [&](Kind kind, const AttentionShape& s) {
    suite.Add(kind, s.Parameters(), [=](Operands& make) -> Call {
      ops::AttentionArgs args;
      MakePagedCache(make, s, args);
      const int64_t rows = s.Starts(s.rows).back();
      args.qkv = make.Random(s.dtype, {rows, (s.heads + 2 * s.kv_heads) * s.head_size});
      args.rope = make.Weight(DType::kF32, {s.keys, s.head_size}, 0.7F);
      args.window = s.window;
      const TensorView out = make.Zeros(s.dtype, {rows, s.heads * s.head_size});
      s.CountDecodeBytes(make);
      return [=](StreamView stream) { return ops::PagedAttention(stream, out, args); };
    });
  };
  add(Kind::kDecode, {1, 1, 512, 32, 8, 128});
  add(Kind::kDecode, {1, 1, 4096, 32, 4, 128});
  add(Kind::kDecode, {1, 1, 1024, 16, 4, 256});
  add(Kind::kDecode, {8, 1, 1024, 14, 2, 64, DType::kF16});
  add(Kind::kLarge, {1, 1, suite.GpuOrCpu(131072, 16384), 32, 8, 128});
  add(Kind::kLarge, {suite.GpuOrCpu(64, 4), 1, 4096, 32, 8, 128});
  add(Kind::kLarge, {1, 1, suite.GpuOrCpu(65536, 16384), 16, 4, 256});
  const int64_t prompt = suite.GpuOrCpu(4096, 1024);
  add(Kind::kLarge, {1, prompt, prompt, 32, 8, 128});
  add(Kind::kLarge, {1, suite.GpuOrCpu(2048, 128), 4 * prompt, 16, 4, 256});
  add(Kind::kOdd, {13, 1, 3001, 28, 4, 128, DType::kF16, true});
  add(Kind::kOdd, {3, 1, 9001, 32, 8, 128, DType::kBf16, false, 4096});
  add(Kind::kOdd, {5, 333, 1001, 12, 12, 96, DType::kF16, true});
  add(Kind::kOdd, {2, 1, 999, 12, 12, 64, DType::kF32});
}

REPRISE_BENCHMARKS(FlashAttention) {
  const auto add = [&](Kind kind, bool causal, const AttentionShape& s) {
    std::vector<Parameter> parameters = s.Parameters();
    parameters.emplace_back("causal", causal);
    suite.Add(kind, parameters, [=](Operands& make) -> Call {
      const std::vector<int32_t> rows = s.Starts(s.rows);
      const std::vector<int32_t> keys = s.Starts(s.keys);
      ops::FlashAttentionArgs args;
      args.queries = make.Random(s.dtype, {rows.back(), s.heads, s.head_size});
      args.keys = make.Random(s.dtype, {keys.back(), s.kv_heads, s.head_size});
      args.values = make.Random(s.dtype, {keys.back(), s.kv_heads, s.head_size});
      if (s.ragged) {
        args.query_starts = make.Integers(rows);
        args.key_starts = make.Integers(keys);
      }
      args.sequences = s.sequences;
      args.causal = causal;
      args.window = s.window;
      const TensorView out = make.Zeros(s.dtype, {rows.back(), s.heads, s.head_size});
      s.CountDecodeBytes(make);
      return [=](StreamView stream) { return ops::FlashAttention(stream, out, args); };
    });
  };
  add(Kind::kDecode, true, {1, 1, 1024, 32, 8, 128});
  add(Kind::kDecode, true, {1, 32, 32, 32, 8, 128});
  const int64_t unit = suite.GpuOrCpu(1024, 128);
  add(Kind::kLarge, true, {2, 4 * unit, 4 * unit, 32, 8, 128});
  add(Kind::kLarge, false, {8, 2 * unit, 2 * unit, 16, 16, 64, DType::kF16});
  add(Kind::kLarge, true, {1, 8 * unit, 8 * unit, 16, 4, 256});
  add(Kind::kLarge, true, {16, 2 * unit, 2 * unit, 32, 8, 128, DType::kBf16, true});
  add(Kind::kLarge, true, {1, 8 * unit, 8 * unit, 32, 8, 128, DType::kBf16, false, unit});
  add(Kind::kOdd, false, {7, 577, 577, 16, 16, 80, DType::kF16});
  add(Kind::kOdd, true, {5, 301, 1777, 14, 2, 64, DType::kBf16, true});
  add(Kind::kOdd, true, {3, 511, 511, 12, 12, 64, DType::kF32});
}

REPRISE_BENCHMARKS(Rope) {
  const auto add = [&](Kind kind, int64_t rows, int64_t heads, int64_t head_size,
                       int64_t rotary_size, bool interleaved, DType dtype) {
    rows = suite.Fitted(kind, rows);
    suite.Add(
        kind,
        {{"rows", rows},
         {"heads", heads},
         {"head_size", head_size},
         {"rotary_size", rotary_size},
         {"interleaved", interleaved},
         {"dtype", dtype}},
        [=](Operands& make) -> Call {
          constexpr int32_t kPositions = 4096;
          const TensorView x = make.Random(dtype, {rows, heads, head_size});
          const TensorView y = make.Zeros(dtype, {rows, heads, head_size});
          const TensorView positions = make.RandomIntegers({rows}, kPositions);
          const ops::Weight* table = make.Weight(DType::kF32, {kPositions, rotary_size}, 0.7F);
          const auto layout =
              interleaved ? ops::RopeLayout::kInterleaved : ops::RopeLayout::kHalfSplit;
          make.Moves(2 * x.memory().size());
          return
              [=](StreamView stream) { return ops::Rope(stream, y, x, positions, *table, layout); };
        });
  };
  add(Kind::kDecode, 1, 40, 128, 128, false, DType::kBf16);
  add(Kind::kDecode, 32, 20, 256, 64, false, DType::kBf16);
  add(Kind::kLarge, 16384, 40, 128, 128, false, DType::kBf16);
  add(Kind::kLarge, 16384, 32, 64, 64, true, DType::kF32);
  add(Kind::kOdd, 777, 13, 80, 20, false, DType::kF16);
}

REPRISE_BENCHMARKS(WriteCache) {
  const auto add = [&](Kind kind, int64_t sequences, int64_t rows, int64_t kv_heads,
                       int64_t head_size, DType dtype) {
    rows = suite.Fitted(kind, rows);
    suite.Add(kind,
              {{"sequences", sequences},
               {"rows", rows},
               {"kv_heads", kv_heads},
               {"head_size", head_size},
               {"dtype", dtype}},
              [=](Operands& make) -> Call {
                ops::WriteCacheArgs args;
                MakePagedCache(make, {sequences, rows, rows, 0, kv_heads, head_size, dtype}, args);
                args.new_keys = make.Random(dtype, {sequences * rows, kv_heads, head_size});
                args.new_values = make.Random(dtype, {sequences * rows, kv_heads, head_size});
                make.Moves(4 * args.new_keys.memory().size());
                return [=](StreamView stream) { return ops::WriteCache(stream, args); };
              });
  };
  add(Kind::kDecode, 1, 1, 8, 128, DType::kBf16);
  add(Kind::kDecode, 32, 1, 8, 128, DType::kBf16);
  add(Kind::kLarge, 8, 4096, 8, 128, DType::kBf16);
  add(Kind::kOdd, 3, 259, 3, 82, DType::kF16);
}

// `count` pages of `page` bf16 elements, in a cache of twice as many.
void AddPageMoves(Suite& suite, Call (*make_call)(Operands&, const TensorView&, int64_t)) {
  const auto add = [&](Kind kind, int64_t count, int64_t page) {
    count = suite.Fitted(kind, count);
    suite.Add(kind, {{"count", count}, {"page", page}}, [=](Operands& make) {
      return make_call(make, make.Random(DType::kBf16, {2 * count, page}), count);
    });
  };
  add(Kind::kDecode, 2, 16384);
  add(Kind::kLarge, 4096, 16384);
  add(Kind::kOdd, 37, 3938);
}

REPRISE_BENCHMARKS(CopyPages) {
  AddPageMoves(suite, [](Operands& make, const TensorView& cache, int64_t count) -> Call {
    const TensorView pairs =
        make.FromHost(DType::kI32, {count, 2}, ShuffledPageNumbers(2 * count).data());
    make.Moves(cache.memory().size());
    return [=](StreamView stream) { return ops::CopyPages(stream, cache, pairs); };
  });
}

// The link to the host limits a swap, so it does not count as memory-bound.
template <bool kOutwards>
Call MakeSwap(Operands& make, const TensorView& cache, int64_t count) {
  const TensorView pages =
      make.FromHost(DType::kI32, {count}, ShuffledPageNumbers(2 * count).data());
  absl::StatusOr<Buffer> pinned =
      Buffer::AllocatePinned(make.stream().device(), cache.memory().size() / 2);
  make.Check(pinned.status());
  const auto host = std::make_shared<Tensor>(std::move(pinned).value_or(Buffer()), cache.dtype(),
                                             Dims{count, cache.dim(1)});
  return [=](StreamView stream) {
    return kOutwards ? ops::SwapPagesOut(stream, *host, cache, pages)
                     : ops::SwapPagesIn(stream, cache, *host, pages);
  };
}

REPRISE_BENCHMARKS(SwapPagesOut) { AddPageMoves(suite, &MakeSwap<true>); }
REPRISE_BENCHMARKS(SwapPagesIn) { AddPageMoves(suite, &MakeSwap<false>); }

}  // namespace
}  // namespace reprise::benchmarks
