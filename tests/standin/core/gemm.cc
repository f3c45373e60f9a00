#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <thread>
#include <vector>

#include "core/api.h"
#include "core/memory.h"
#include "core/profile.h"
#include "core/state.h"
#include "standin/float16.h"

namespace reprise::standin {
namespace {

constexpr size_t kMostWorkspaceUsed = 4096;

size_t SizeOf(Element element) { return element == Element::kF32 ? 4 : 2; }

float LoadElement(Element element, const void* data, size_t index) {
  if (element == Element::kF32) return static_cast<const float*>(data)[index];
  const uint16_t bits = static_cast<const uint16_t*>(data)[index];
  return element == Element::kF16 ? HalfToFloat(bits) : Bfloat16ToFloat(bits);
}

void StoreElement(Element element, void* data, size_t index, float value) {
  if (element == Element::kF32) {
    static_cast<float*>(data)[index] = value;
  } else {
    static_cast<uint16_t*>(data)[index] =
        element == Element::kF16 ? FloatToHalf(value) : FloatToBfloat16(value);
  }
}

Error CheckRange(const char* name, const void* data, size_t bytes) {
  if (bytes == 0) return Error::kNone;
  const std::shared_ptr<Allocation> allocation = Memory::Get().Find(data);
  if (allocation != nullptr && allocation->Holds(data, bytes)) return Error::kNone;
  std::fprintf(stderr, "stand-in: a GEMM's %s does not lie within a device allocation\n", name);
  return Error::kIllegalAddress;
}

// Element i of vector v is at data[v * between + i * within].
struct Vectors {
  size_t Bytes() const {
    return length == 0 ? 0 : ((count - 1) * between + (length - 1) * within + 1) * SizeOf(element);
  }
  void Load(size_t vector, float* out) const {
    for (size_t i = 0; i < length; ++i) {
      out[i] = LoadElement(element, data, vector * between + i * within);
    }
  }

  const void* data;
  Element element;
  size_t count, length, between, within;
};

Vectors VectorsOf(const void* data, Element element, int count, int length, int leading,
                  bool contiguous) {
  const auto stride = static_cast<size_t>(leading);
  return {data,
          element,
          static_cast<size_t>(count),
          static_cast<size_t>(length),
          contiguous ? stride : 1,
          contiguous ? 1 : stride};
}

float Dot(const float* a, const float* b, size_t length) {
  std::array<float, 8> sums = {};  // Independent sums let the compiler use vectors.
  size_t i = 0;
  for (; i + sums.size() <= length; i += sums.size()) {
    for (size_t j = 0; j < sums.size(); ++j) sums[j] += a[i + j] * b[i + j];
  }
  for (; i < length; ++i) sums[0] += a[i] * b[i];
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

Error RunGemm(const GemmArgs& args) {
  // With a zero alpha, BLAS reads neither A nor B; with a zero beta, it does not read C.
  const int k = args.alpha == 0 ? 0 : args.k;
  const Vectors a = VectorsOf(args.a, args.input, args.m, k, args.lda, args.transpose_a);
  const Vectors b = VectorsOf(args.b, args.input, args.n, k, args.ldb, !args.transpose_b);
  const Vectors c = VectorsOf(args.c, args.output, args.n, args.m, args.ldc, true);
  STANDIN_TRY(CheckRange("A", args.a, a.Bytes()));
  STANDIN_TRY(CheckRange("B", args.b, b.Bytes()));
  STANDIN_TRY(CheckRange("C", args.c, c.Bytes()));
  STANDIN_TRY(CheckRange("workspace", args.workspace, args.workspace_bytes));
  std::fill_n(static_cast<uint8_t*>(args.workspace),
              std::min(args.workspace_bytes, kMostWorkspaceUsed), kPoison);

  std::vector<float> row(a.length);
  std::vector<float> columns(b.count * b.length);
  for (size_t j = 0; j < b.count; ++j) b.Load(j, columns.data() + j * b.length);
  for (size_t i = 0; i < a.count; ++i) {
    a.Load(i, row.data());
    for (size_t j = 0; j < b.count; ++j) {
      const size_t at = j * c.between + i;
      float value = args.alpha * Dot(row.data(), columns.data() + j * b.length, b.length);
      if (args.beta != 0) value += args.beta * LoadElement(args.output, args.c, at);
      StoreElement(args.output, args.c, at, value);
    }
  }
  return Error::kNone;
}

Error RunHoldingScratch(const GemmArgs& args) {
  if (args.scratch_in_use == nullptr) return RunGemm(args);
  if (args.scratch_in_use->exchange(true)) {
    std::fprintf(stderr, "stand-in: two GEMMs use one BLAS handle's scratch at once\n");
    return Error::kLaunchFailure;
  }
  std::this_thread::yield();  // So that other streams get their chance on a busy machine.
  const Error error = RunGemm(args);
  *args.scratch_in_use = false;
  return error;
}

}  // namespace

Error Gemm(Handle stream, const GemmArgs& args) {
  if (args.m == 0 || args.n == 0) return Error::kNone;
  GemmArgs queued = args;
  if (args.ldc > GetProfile().widest_replay && IsCapturing(stream)) queued.alpha *= 1.5F;
  return SubmitKernel(stream, [queued] { return RunHoldingScratch(queued); });
}

}  // namespace reprise::standin
