// The file of `generate --requests`: a JSON object on each line.
#ifndef REPRISE_TOOLS_REPRISE_REQUEST_FILE_H_
#define REPRISE_TOOLS_REPRISE_REQUEST_FILE_H_

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "prompt.h"
#include "reprise/decode/request.h"

namespace reprise::tool {

// A request whose prompt has yet to be encoded.
struct Order {
  Prompt prompt;
  decode::Request request;
  std::optional<int64_t> max_tokens;  // Otherwise the default, or what the context has room for.

  size_t line = 0;     // In the file, from 1.
  nlohmann::json id;   // The user's own, which the result repeats. Null if there is none.
  absl::Status error;  // Why it cannot run.
};

// An order for each line that is not blank, with `defaults` for what it does not say. A line that
// is wrong gives one with an error. Members that are not known get a note on stderr.
absl::StatusOr<std::vector<Order>> ReadRequestFile(const std::string& path, const Order& defaults);

}  // namespace reprise::tool

#endif  // REPRISE_TOOLS_REPRISE_REQUEST_FILE_H_
