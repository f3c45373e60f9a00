#include "decode/engine/rank_runner.h"

#include <cstring>
#include <string>
#include <utility>

#include "decode/models/ranks.h"

namespace reprise::decode {
namespace {

constexpr size_t kHeaderWords = 2;

}  // namespace

absl::StatusOr<std::unique_ptr<RankRunner>> RankRunner::Create(
    const std::shared_ptr<const Decoder>& decoder, EngineOptions options) {
  const comm::Communicator* ranks = decoder->ranks();
  std::shared_ptr<void> claim;
  if (ranks != nullptr) {
    REPRISE_ASSIGN_OR_RETURN(claim, ClaimRanks(ranks->group()));
    REPRISE_ASSIGN_OR_RETURN(const auto modes, ExchangeValues(ranks->group(), options.graphs));
    options.graphs = modes[0];
  }
  absl::StatusOr<PassRunner> runner = PassRunner::Create(decoder, options);
  REPRISE_RETURN_IF_ERROR(ranks == nullptr ? runner.status()
                                           : ranks->group().Agree(runner.status()));
  return std::make_unique<RankRunner>(*std::move(runner), ranks, std::move(claim));
}

RankRunner::~RankRunner() {
  if (ranks_ != nullptr) (leads() ? Send(nullptr) : Follow()).IgnoreError();
}

absl::Status RankRunner::InStep(absl::FunctionRef<absl::Status()> work) const {
  if (ranks_ == nullptr) return work();
  REPRISE_RETURN_IF_ERROR(ranks_->group().status());
  ranks_->group().Abort(ranks_->Watch(work));
  return ranks_->group().status();
}

absl::Status RankRunner::Send(const PassOrder* order) {
  message_ = {static_cast<int32_t>(passes_read_), static_cast<int32_t>(token_digest_)};
  if (order != nullptr) EncodeOrder(*order, message_);
  return ranks_->group()
      .Share({reinterpret_cast<const char*>(message_.data()), message_.size() * sizeof(int32_t)})
      .status();
}

absl::Status RankRunner::Queue(const Pass& pass) {
  WriteOrder(pass, order_);
  if (ranks_ != nullptr) REPRISE_RETURN_IF_ERROR(Send(&order_));
  return InStep([&] { return runner_.Queue(order_); });
}

absl::StatusOr<absl::Span<const ops::SampledToken>> RankRunner::Read() {
  if (ranks_ == nullptr) return runner_.Read();
  absl::Span<const ops::SampledToken> draws;
  REPRISE_RETURN_IF_ERROR(InStep([&] {
    REPRISE_ASSIGN_OR_RETURN(draws, runner_.Read());
    return absl::OkStatus();
  }));
  ++passes_read_;
  for (const ops::SampledToken& draw : draws) {
    token_digest_ = (token_digest_ ^ static_cast<uint32_t>(draw.token)) * 0x01000193U + 1;
  }
  return draws;
}

void RankRunner::Abandon() {
  if (ranks_ == nullptr) return runner_.Abandon();
  const auto drain = [&] {
    runner_.Abandon();
    return absl::OkStatus();
  };
  ranks_->Watch(drain).IgnoreError();
}

absl::Status RankRunner::Follow() {
  if (followed_.has_value()) return *followed_;
  ranks_->group().Abort(ObeyUntilDismissed());
  Abandon();
  followed_ = ranks_->group().status();
  return *followed_;
}

absl::Status RankRunner::ObeyUntilDismissed() {
  while (true) {
    REPRISE_ASSIGN_OR_RETURN(const std::string bytes, ranks_->group().Share({}));
    message_.resize(bytes.size() / sizeof(int32_t));
    std::memcpy(message_.data(), bytes.data(), bytes.size());
    // Reading as far as rank 0 has also frees the same slots.
    while (passes_read_ != static_cast<uint32_t>(message_[0])) {
      REPRISE_RETURN_IF_ERROR(Read().status());
    }
    if (token_digest_ != static_cast<uint32_t>(message_[1])) {
      return Error(Code::kInternal,
                   "it drew other tokens than rank 0; give every rank the same kind of device");
    }
    if (message_.size() == kHeaderWords) return absl::OkStatus();
    DecodeOrder(absl::MakeConstSpan(message_).subspan(kHeaderWords), order_);
    REPRISE_RETURN_IF_ERROR(InStep([&] { return runner_.Queue(order_); }));
  }
}

}  // namespace reprise::decode
