#include "mixed_workload.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <future>
#include <random>
#include <thread>
#include <utility>

#include "absl/strings/str_format.h"
#include "output.h"

namespace reprise::tool {
namespace {

using WorkloadClock = std::chrono::steady_clock;

// In seconds from the start of the run. The engine's thread alone writes it, until `done`.
struct Latencies {
  explicit Latencies(const std::vector<Arrival>& arrivals) {
    for (const Arrival& arrival : arrivals) latest.push_back(arrival.seconds);
    begun.resize(arrivals.size());
  }

  void Record(size_t index, const decode::Update& update) {
    seconds = std::chrono::duration<double>(WorkloadClock::now() - start).count();
    (begun[index] ? between_tokens : to_first_token).push_back(seconds - latest[index]);
    begun[index] = true;
    latest[index] = seconds;
    if (update.completion == nullptr) return;
    error.Update(update.completion->error);
    if (++ended == latest.size()) done.set_value();
  }

  WorkloadClock::time_point start;
  std::vector<double> latest;  // Each request's arrival, and then its latest token.
  std::vector<bool> begun;
  std::vector<double> to_first_token;
  std::vector<double> between_tokens;
  double seconds = 0;
  size_t ended = 0;
  absl::Status error;
  std::promise<void> done;
};

// By nearest rank, in milliseconds.
nlohmann::json Percentiles(std::vector<double> seconds) {
  std::sort(seconds.begin(), seconds.end());
  nlohmann::json result;
  for (const size_t percent : {50, 90, 99}) {
    result[absl::StrCat("p", percent)] = 1e3 * seconds[(seconds.size() * percent + 99) / 100 - 1];
  }
  return result;
}

}  // namespace

std::vector<Arrival> DrawArrivals(int64_t count, double rate, int64_t prompt_limit,
                                  int64_t output_limit, uint64_t seed) {
  // The standard's distributions differ between libraries, and its engines do not.
  std::mt19937_64 random(seed);
  const auto uniform = [&] { return std::ldexp(static_cast<double>(random() >> 11), -53); };
  const auto least = [](int64_t limit) {
    return static_cast<double>(std::min<int64_t>(limit, 16));
  };
  const double prompt_range = static_cast<double>(prompt_limit) / least(prompt_limit);
  const double output_range = static_cast<double>(output_limit) - least(output_limit);
  std::vector<Arrival> arrivals;
  for (double seconds = 0; static_cast<int64_t>(arrivals.size()) < count;) {
    arrivals.push_back({seconds,
                        std::llround(least(prompt_limit) * std::pow(prompt_range, uniform())),
                        std::llround(least(output_limit) + output_range * uniform())});
    seconds -= std::log1p(-uniform()) / rate;
  }
  return arrivals;
}

absl::StatusOr<nlohmann::json> RunMixedWorkload(const decode::Model& model, GraphMode graphs,
                                                const std::vector<Arrival>& arrivals,
                                                std::vector<decode::Request> requests) {
  Latencies latencies(arrivals);  // Outlives the engine, which calls it.
  decode::EngineOptions options;
  options.graphs = graphs;
  options.prefix_cache = false;
  options.max_requests = static_cast<int64_t>(requests.size());
  options.time_device = true;
  REPRISE_ASSIGN_OR_RETURN(decode::Engine engine, decode::Engine::Create(model, options));
  // One full batch, which passes through the smaller buckets as it drains.
  REPRISE_RETURN_IF_ERROR(
      engine.Generate(absl::MakeConstSpan(requests).subspan(0, model.plan().max_batch)).status());
  const decode::EngineStats before = engine.stats();

  nlohmann::json workload = nlohmann::json::array();
  int64_t prompt_tokens = 0;
  for (const Arrival& arrival : arrivals) {
    workload.push_back({arrival.seconds, arrival.prompt_tokens, arrival.max_tokens});
    prompt_tokens += arrival.prompt_tokens;
  }
  const std::future<void> done = latencies.done.get_future();
  latencies.start = WorkloadClock::now();
  for (size_t index = 0; index < arrivals.size(); ++index) {
    std::this_thread::sleep_until(latencies.start +
                                  std::chrono::duration<double>(arrivals[index].seconds));
    const auto record = [&, index](const decode::Update& update) {
      latencies.Record(index, update);
    };
    REPRISE_RETURN_IF_ERROR(engine.Submit(std::move(requests[index]), record).status());
  }
  done.wait();
  REPRISE_RETURN_IF_ERROR(latencies.error);

  const decode::EngineStats after = engine.stats();
  const int64_t output_tokens = after.generated_tokens - before.generated_tokens;
  const double steady = after.steady_seconds - before.steady_seconds;
  const double busy = after.busy_seconds - before.busy_seconds;
  using decode::GenerationTiming;
  return nlohmann::json{
      {"requests", arrivals.size()},
      {"seconds", latencies.seconds},
      {"prompt_tokens", prompt_tokens},
      {"output_tokens", output_tokens},
      {"output_tokens_per_s", GenerationTiming::Rate(output_tokens, latencies.seconds)},
      {"tokens_per_s", GenerationTiming::Rate(prompt_tokens + output_tokens, latencies.seconds)},
      {"time_to_first_token_ms", Percentiles(latencies.to_first_token)},
      {"inter_token_ms", Percentiles(latencies.between_tokens)},
      {"steady_decode_seconds", steady},
      {"busy_fraction", steady > 0 ? nlohmann::json(busy / steady) : nlohmann::json()},
      {"prefill_passes", after.prefill_passes - before.prefill_passes},
      {"decode_steps", after.decode_steps - before.decode_steps},
      {"preemptions", after.preemptions - before.preemptions},
      {"graphs", GraphsAsJson(after.graphs)},
      {"workload", workload}};
}

std::string DescribeMixedWorkload(const nlohmann::json& figures) {
  const auto number = [&](const char* key) { return figures.at(key).get<double>(); };
  const auto spread = [&](const char* key) {
    const auto at = [&](const char* rank) { return figures.at(key).at(rank).get<double>(); };
    return absl::StrFormat("%.2f ms at p50, %.2f at p90, %.2f at p99", at("p50"), at("p90"),
                           at("p99"));
  };
  const std::string busy = figures.at("busy_fraction").is_null()
                               ? ""
                               : absl::StrFormat("; the device is busy %.1f%% of steady decode",
                                                 100 * number("busy_fraction"));
  return absl::StrFormat(
      "requests     %.0f in %.2f s, with %.0f preemptions\n"
      "throughput   %.1f new tokens/s, %.1f with the prompts\n"
      "first token  %s\n"
      "next tokens  %s\n"
      "graphs       %.1f MB%s\n",
      number("requests"), number("seconds"), number("preemptions"), number("output_tokens_per_s"),
      number("tokens_per_s"), spread("time_to_first_token_ms"), spread("inter_token_ms"),
      figures.at("graphs").at("bytes").get<double>() / 1e6, busy);
}

}  // namespace reprise::tool
