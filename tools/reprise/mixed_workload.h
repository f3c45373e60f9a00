// `bench --mixed`: requests of many lengths that arrive while others run.
#ifndef REPRISE_TOOLS_REPRISE_MIXED_WORKLOAD_H_
#define REPRISE_TOOLS_REPRISE_MIXED_WORKLOAD_H_

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "reprise/decode.h"

namespace reprise::tool {

struct Arrival {
  double seconds;
  int64_t prompt_tokens;
  int64_t max_tokens;
};

// Poisson arrivals at `rate` a second. Prompts are log-uniform, and outputs uniform, from 16 tokens
// up to their limits.
std::vector<Arrival> DrawArrivals(int64_t count, double rate, int64_t prompt_limit,
                                  int64_t output_limit, uint64_t seed);

// Submits each request at its time, after a warm-up, and returns the figures by name.
absl::StatusOr<nlohmann::json> RunMixedWorkload(const decode::Model& model, GraphMode graphs,
                                                const std::vector<Arrival>& arrivals,
                                                std::vector<decode::Request> requests);
std::string DescribeMixedWorkload(const nlohmann::json& figures);

}  // namespace reprise::tool

#endif  // REPRISE_TOOLS_REPRISE_MIXED_WORKLOAD_H_
