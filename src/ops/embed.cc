#include "reprise/ops/embed.h"

#include "ops/arguments.h"
#include "ops/encoded_weight.h"
#include "ops/launcher.h"

namespace reprise::ops {

absl::Status Embed(StreamView stream, const TensorView& out, const TensorView& tokens,
                   const Weight& table, const LearnedPositions& learned, SourceLocation where) {
  const TensorView& words = table.outline();
  const TensorView& places = ViewOf(learned.table);
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    const DType dtype = words.dtype();
    REPRISE_RETURN_IF_ERROR(CheckFloat("the table", words));
    REPRISE_RETURN_IF_ERROR(CheckEncodable("the table", table, dtype, {kAny, kAny}));
    REPRISE_RETURN_IF_ERROR(CheckTensor("tokens", tokens, DType::kI32, {kAny}));
    REPRISE_RETURN_IF_ERROR(CheckTensor("out", out, dtype, {tokens.dim(0), words.dim(1)}));
    if (places.present()) {
      REPRISE_RETURN_IF_ERROR(
          CheckTensor("the position table", places, dtype, {kAny, words.dim(1)}));
      REPRISE_RETURN_IF_ERROR(
          CheckTensor("positions", learned.positions, DType::kI32, tokens.shape()));
    }
    REPRISE_RETURN_IF_ERROR(CheckOutput("out", out, {&tokens, &learned.positions}));
    if (out.empty()) return absl::OkStatus();
    return launcher.Launch(
        &backend::KernelTable::embed,
        backend::EmbedParams{dtype, out.dim(0), out.dim(1), DataOf<int32_t>(tokens),
                             PlainDataOf(table), words.dim(0),
                             places.present() ? DataOf<int32_t>(learned.positions) : nullptr,
                             places.data(), places.dim(0), RowsOf(out), table.encoded()});
  };
  return RunOperator(stream, "Embed",
                     std::tie(out, tokens, table.view(), places, learned.positions), std::tie(),
                     where, run);
}

}  // namespace reprise::ops
