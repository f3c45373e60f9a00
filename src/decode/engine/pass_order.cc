#include "decode/engine/pass_order.h"

#include <cstring>

namespace reprise::decode {
namespace {

using Ids = absl::Span<const int32_t>;

// Every number in an order fits an i32.
struct OrderWriter {
  template <class T>
  void operator()(const T& number) {
    words.push_back(static_cast<int32_t>(number));
  }
  void operator()(const Ids& ids) {
    (*this)(ids.size());
    words.insert(words.end(), ids.begin(), ids.end());
  }
  void operator()(const ops::SamplingSettings& settings) {
    words.resize(words.size() + kSettingsWords);
    std::memcpy(&words[words.size() - kSettingsWords], &settings, sizeof(settings));
  }
  template <class T>
  void Length(const std::vector<T>& list) {
    (*this)(list.size());
  }

  std::vector<int32_t>& words;
};

struct OrderReader {
  Ids Take(size_t count) {
    const Ids taken = words.first(count);
    words.remove_prefix(count);
    return taken;
  }
  template <class T>
  void operator()(T& number) {
    number = static_cast<T>(Take(1)[0]);
  }
  void operator()(Ids& ids) { ids = Take(Take(1)[0]); }
  void operator()(ops::SamplingSettings& settings) {
    std::memcpy(static_cast<void*>(&settings), Take(kSettingsWords).data(), sizeof(settings));
  }
  template <class T>
  void Length(std::vector<T>& list) {
    list.assign(Take(1)[0], {});
  }

  Ids words;
};

// The one list of an order's fields, for both directions.
template <class Order, class Visit>
void VisitOrder(Order& order, Visit visit) {
  const auto each = [&](auto&... field) { (visit(field), ...); };
  each(order.steps, order.sampled, order.first_row, order.scores, order.steady, order.long_prompt);
  visit.Length(order.moves);
  for (auto& move : order.moves) each(move.from, move.to);
  visit.Length(order.parts);
  for (auto& part : order.parts) {
    each(part.first);
    if (order.steady) continue;
    each(part.count, part.slot, part.penalised, part.sampling, part.pages, part.tokens,
         part.history, part.prompt_tokens);
  }
}

}  // namespace

void WriteOrder(const Pass& pass, PassOrder& order) {
  order.moves = pass.moves;
  order.steps = pass.steps;
  order.sampled = pass.sampled;
  order.first_row = pass.first_row;
  order.scores = pass.scores;
  order.steady = pass.steady;
  order.long_prompt = pass.parts.back().job->sequence.long_prompt();
  order.parts.clear();
  for (const auto& [job, first, count] : pass.parts) {
    const auto index = static_cast<int64_t>(order.parts.size());
    PassOrder::Part& part = order.parts.emplace_back();
    part.first = first;
    part.count = count;
    if (order.steady) continue;
    const Sequence& sequence = job->sequence;
    part.slot = job->place.slot;
    part.penalised = sequence.penalised();
    part.sampling = sequence.sampling();
    part.pages = job->place.pages;
    if (index < pass.steps) continue;
    part.tokens = sequence.tokens().subspan(first, sequence.scores() ? count + 1 : count);
    if (index < pass.sampled && part.penalised) {
      part.history = sequence.tokens().first(sequence.known_positions());
    }
    part.prompt_tokens = sequence.prompt_tokens();
  }
}

void DecodeOrder(Ids words, PassOrder& order) { VisitOrder(order, OrderReader{words}); }

void EncodeOrder(const PassOrder& order, std::vector<int32_t>& words) {
  VisitOrder(order, OrderWriter{words});
}

}  // namespace reprise::decode
