// Prints the arithmetic peak of as many cores as the CPU device has threads, in operations a
// second: the widest multiply-add that its kernels use, on registers alone.
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <future>
#include <vector>

#include "reprise/device.h"

namespace {

constexpr int kRounds = 500000;
constexpr int kChains = 14;  // Covers the latency of two such instructions a cycle.

// Runs `instruction`, where \r is each chain's register, kRounds times.
#define REPRISE_REPEAT(instruction, ...)                                          \
  for (int round = 0; round < kRounds; ++round) {                                 \
    asm volatile(".irp r,0,1,2,3,4,5,6,7,8,9,10,11,12,13\n" instruction "\n.endr" \
                 :                                                                \
                 :                                                                \
                 : __VA_ARGS__);                                                  \
  }

#ifdef __x86_64__

#define REPRISE_CHAINS                                                                     \
  "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", \
      "xmm11", "xmm12", "xmm13"

// Returns the operations in one instruction, or 0 for a processor that is not measured.
int MultiplyAndAdd() {
  if (!__builtin_cpu_supports("fma")) return 0;
  asm volatile("vzeroall" : : : REPRISE_CHAINS, "xmm14", "xmm15");
  unsigned int eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx);
  if (!__builtin_cpu_supports("avx512f")) {
    REPRISE_REPEAT("vfmadd231ps %%ymm14, %%ymm15, %%ymm\\r", REPRISE_CHAINS)
    return 16;
  }
  if ((eax & (1U << 5)) == 0) {
    REPRISE_REPEAT("vfmadd231ps %%zmm14, %%zmm15, %%zmm\\r", REPRISE_CHAINS)
    return 32;
  }
  REPRISE_REPEAT("vdpbf16ps %%zmm14, %%zmm15, %%zmm\\r", REPRISE_CHAINS)
  return 64;
}

#else

int MultiplyAndAdd() { return 0; }

#endif

// The best of many short passes, of which some have the core to themselves.
double PeakOfThisThread() {
  double peak = 0;
  for (int pass = 0; pass < 100; ++pass) {
    const auto start = std::chrono::steady_clock::now();
    const double operations = double{kRounds} * kChains * MultiplyAndAdd();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    peak = std::max(peak, operations / time.count());
  }
  return peak;
}

}  // namespace

int main() {
  const absl::StatusOr<reprise::Device> device = reprise::Device::Open("cpu");
  if (!device.ok()) {
    std::fprintf(stderr, "%s\n", device.status().ToString().c_str());
    return 1;
  }
  std::vector<std::future<double>> peaks(device->properties().multiprocessors);
  for (auto& peak : peaks) peak = std::async(std::launch::async, PeakOfThisThread);
  double total = 0;
  for (auto& peak : peaks) total += peak.get();
  std::printf("%.0f\n", total);
}
