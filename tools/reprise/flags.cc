#include "flags.h"

namespace reprise::tool {

void AddSamplingFlags(CLI::App& app, decode::Request& request) {
  AddNumber<float>(app, "--temperature", request.temperature,
                   "0 is greedy. Sampling defaults come from generation_config.json", 0);
  AddNumber<int64_t>(app, "--top-k", request.top_k, "Keep the N likeliest tokens; 0 keeps all", 0);
  AddNumber<float>(app, "--top-p", request.top_p,
                   "Keep the fewest tokens whose probability reaches X", 0, 1);
  AddNumber<float>(app, "--min-p", request.min_p,
                   "Keep the tokens at least X times as likely as the likeliest", 0, 1);
  AddNumber<float>(app, "--repetition-penalty", request.repetition_penalty,
                   "Divides the logits of tokens in the prompt or the output; 1 is none", 0.01F);
  AddNumber<float>(app, "--presence-penalty", request.presence_penalty,
                   "Taken from the logits of tokens in the output", -100, 100);
  AddNumber<float>(app, "--frequency-penalty", request.frequency_penalty,
                   "The same, for each time that they appear", -100, 100);
  AddNumber<uint64_t>(app, "--seed", request.seed, "Seed of the random draws (default 0)", 0);
}

}  // namespace reprise::tool
