#include "flags.h"

namespace reprise::tool {

void AddSamplingFlags(CLI::App& app, decode::Request& request) {
  AddNumber<float>(app, "--temperature", request.temperature,
                   "0 is greedy. Sampling defaults come from generation_config.json", 0);
  AddNumber<int64_t>(app, "--top-k", request.top_k, "Keep the N likeliest tokens; 0 keeps all", 0);
  AddNumber<float>(app, "--top-p", request.top_p,
                   "Keep the fewest tokens whose probability reaches X", 0, 1);
  AddNumber<uint64_t>(app, "--seed", request.seed, "Seed of the random draws (default 0)", 0);
}

}  // namespace reprise::tool
