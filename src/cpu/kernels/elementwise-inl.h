// Kernels that only move, make or read elements: Embed, FillNormal and Checksum.
#if defined(REPRISE_CPU_KERNELS_ELEMENTWISE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_ELEMENTWISE_INL_H_
#undef REPRISE_CPU_KERNELS_ELEMENTWISE_INL_H_
#else
#define REPRISE_CPU_KERNELS_ELEMENTWISE_INL_H_
#endif

#include "cpu/kernels/encoding-inl.h"
#include "cpu/kernels/loops-inl.h"
#include "reprise/backend/kernel_math.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

inline void RunEmbed(const backend::EmbedParams& p, void* /*scratch*/, Team& team) {
  ForEach(team, p.rows, p.width, [&](int64_t row) HWY_ATTR {
    char* const out = RowAt(p.dtype, p.out, row);
    const bool learned = p.position_table != nullptr;
    const int64_t token = p.tokens[row];
    const int64_t position = learned ? p.positions[row] : 0;
    if (token < 0 || position < 0) return FillRun(0, p.dtype, out, p.width);
    if (token >= p.vocabulary || (learned && position >= p.position_count)) {
      return FillRun(kNan, p.dtype, out, p.width);
    }
    if (p.table == nullptr) DecodeRow(p.encoded.FromRow(token), p.width, p.dtype, out);
    const char* const entry =
        p.table == nullptr ? out : ElementAt(p.dtype, p.table, token * p.width);
    if (!learned) return CopyBytes(out, entry, p.width * static_cast<int64_t>(SizeOf(p.dtype)));
    const char* const offset = ElementAt(p.dtype, p.position_table, position * p.width);
    for (int64_t i = 0; i < p.width; i += kLanes) {
      const Floats value = LoadAt(p.dtype, entry, i, p.width) + LoadAt(p.dtype, offset, i, p.width);
      StoreAt(value, p.dtype, out, i, p.width);
    }
  });
}

// backend::StandardNormal with vector logarithms and cosines, since whole models are made with it.
inline void RunFillNormal(const backend::FillNormalParams& p, void* /*scratch*/, Team& team) {
  constexpr int64_t kRun = 256;
  const uint64_t key = backend::RandomBits(p.seed, 0);
  ForEach(team, DivideUp(p.count, kRun), kRun, [&](int64_t task) HWY_ATTR {
    HWY_ALIGN float radii[kRun];
    HWY_ALIGN float turns[kRun];
    for (int64_t i = 0; i < kRun; ++i) {
      const uint64_t bits = backend::RandomBits(key, task * kRun + i);
      radii[i] = static_cast<float>(static_cast<uint32_t>(bits >> 32));
      turns[i] = static_cast<float>(static_cast<uint32_t>(bits));
    }
    const auto unit = [](const float* bits) HWY_ATTR {
      return hn::Min((hn::Load(kFloats, bits) + Splat(0.5F)) * Splat(0x1p-32F),
                     Splat(1.0F - 0x1p-24F));
    };
    for (int64_t i = 0; i < std::min(kRun, p.count - task * kRun); i += kLanes) {
      const Floats normal = hn::Sqrt(Splat(-2.0F) * hn::Log(kFloats, unit(radii + i))) *
                            hn::Cos(kFloats, Splat(6.2831853072F) * unit(turns + i));
      StoreAt(hn::MulAdd(normal, Splat(p.deviation), Splat(p.mean)), p.dtype, p.data,
              task * kRun + i, p.count);
    }
  });
}

inline uint32_t XorOfWords(const uint32_t* words, int64_t count) {
  // One core reads faster from several places at once than from one.
  constexpr int64_t kStreams = 4;
  constexpr int64_t kLineWords = kCacheLine / sizeof(uint32_t);
  const int64_t length = count / (kStreams * kLineWords) * kLineWords;
  Words sum = hn::Zero(kWords);
  for (int64_t line = 0; line < length; line += kLineWords) {
    for (int64_t stream = 0; stream < kStreams; ++stream) {
      const uint32_t* const at = words + stream * length + line;

      for (int64_t i = 0; i < kLineWords; i += kLanes) {
        sum = hn::Xor(sum, hn::LoadU(kWords, at + i));
      }
    }
  }
  HWY_ALIGN uint32_t lanes[kLanes];
  hn::Store(sum, kWords, lanes);
  uint32_t result = 0;
  for (const uint32_t lane : lanes) result ^= lane;
  for (int64_t i = kStreams * length; i < count; ++i) result ^= words[i];
  return result;
}

inline void RunChecksum(const backend::ChecksumParams& p, void* /*scratch*/, Team& team) {
  constexpr int64_t kTaskWords = 65536;
  const auto count = static_cast<int64_t>(p.bytes / sizeof(uint32_t));
  *p.result = 0;
  if (count == 0) return;
  team.Run(DivideUp(count, kTaskWords), [&](int64_t begin, int64_t end, int) HWY_ATTR {
    const uint32_t sum = XorOfWords(static_cast<const uint32_t*>(p.data) + begin * kTaskWords,
                                    std::min(end * kTaskWords, count) - begin * kTaskWords);
    __atomic_fetch_xor(p.result, sum, __ATOMIC_RELAXED);
  });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_ELEMENTWISE_INL_H_
