#include "reprise/ops/sample.h"

#include <cstdint>

#include "ops/arguments.h"
#include "ops/launcher.h"

namespace reprise::ops {
namespace {

absl::Status CheckLogits(const TensorView& logits) {
  REPRISE_RETURN_IF_ERROR(CheckTensor("logits", logits, DType::kF32, {kAny, kAny}));
  if (logits.dim(1) > 0 && logits.dim(1) <= 1 << 30) return absl::OkStatus();
  return Invalid("logits is ", logits.ToString(), ", but a vocabulary has 1 to 2^30 tokens");
}

// So that plain bytes can go through the checks for tensors.
TensorView AsWords(const BufferView& view) {
  return {view, DType::kI32, {static_cast<int64_t>(view.size() / sizeof(int32_t))}};
}

template <class T>
bool HoldsRowsOf(const BufferView& view, int64_t rows) {
  return reinterpret_cast<uintptr_t>(view.data()) % alignof(T) == 0 && view.size() != 0 &&
         view.size() % (static_cast<size_t>(rows) * sizeof(T)) == 0;
}

}  // namespace

absl::Status Sample(StreamView stream, const SampleArgs& args, SourceLocation where) {
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    REPRISE_RETURN_IF_ERROR(CheckLogits(args.logits));
    const int64_t rows = args.logits.dim(0);
    REPRISE_RETURN_IF_ERROR(CheckTensor("positions", args.positions, DType::kI32, {rows}));
    REPRISE_RETURN_IF_ERROR(CheckTensor("tokens", args.tokens, DType::kI32, {rows}));
    if (rows == 0) return absl::OkStatus();
    if (!HoldsRowsOf<SamplingSettings>(args.settings, rows) ||
        args.settings.size() != static_cast<size_t>(rows) * sizeof(SamplingSettings)) {
      return Invalid("settings has ", args.settings.size(),
                     " bytes, but must hold one aligned SamplingSettings for each of ", rows,
                     " rows");
    }
    const size_t slots = args.history.size() / sizeof(SampledToken) / static_cast<size_t>(rows);
    if (!HoldsRowsOf<SampledToken>(args.history, rows) || slots > INT32_MAX) {
      return Invalid(
          "history has ", args.history.size(),
          " bytes, but must hold the same number of aligned SampledToken slots for each of ", rows,
          " rows");
    }
    const TensorView settings = AsWords(args.settings);
    const TensorView history = AsWords(args.history);
    REPRISE_RETURN_IF_ERROR(
        CheckOutput("history", history, {&args.logits, &settings, &args.positions, &args.tokens}));
    REPRISE_RETURN_IF_ERROR(
        CheckOutput("tokens", args.tokens, {&args.logits, &settings, &args.positions}));
    REPRISE_RETURN_IF_ERROR(CheckOutput("positions", args.positions, {&args.logits, &settings}));
    return launcher.Launch(
        &backend::KernelTable::sample,
        backend::SampleParams{rows, static_cast<int32_t>(args.logits.dim(1)), RowsOf(args.logits),
                              DataOf<SamplingSettings>(settings), DataOf<int32_t>(args.positions),
                              DataOf<int32_t>(args.tokens), DataOf<SampledToken>(history),
                              static_cast<int32_t>(slots)});
  };
  return RunOperator(
      stream, "Sample",
      std::tie(args.logits, args.settings, args.positions, args.tokens, args.history), std::tie(),
      where, run);
}

absl::Status LogProbability(StreamView stream, const TensorView& out, const TensorView& logits,
                            const TensorView& tokens, SourceLocation where) {
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    REPRISE_RETURN_IF_ERROR(CheckLogits(logits));
    const int64_t rows = logits.dim(0);
    REPRISE_RETURN_IF_ERROR(CheckTensor("tokens", tokens, DType::kI32, {rows}));
    REPRISE_RETURN_IF_ERROR(CheckTensor("out", out, DType::kF32, {rows}));
    REPRISE_RETURN_IF_ERROR(CheckOutput("out", out, {&logits, &tokens}));
    if (rows == 0) return absl::OkStatus();
    return launcher.Launch(
        &backend::KernelTable::log_probability,
        backend::LogProbabilityParams{rows, static_cast<int32_t>(logits.dim(1)), RowsOf(logits),
                                      DataOf<int32_t>(tokens), DataOf<float>(out)});
  };
  return RunOperator(stream, "LogProbability", std::tie(out, logits, tokens), std::tie(), where,
                     run);
}

}  // namespace reprise::ops
