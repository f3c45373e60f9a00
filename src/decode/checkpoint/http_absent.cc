#include "decode/checkpoint/http.h"

namespace reprise::decode {

absl::StatusOr<std::unique_ptr<HttpClient>> HttpClient::Create(const HubConnection&) {
  return Error(
      Code::kUnsupported,
      "this build has no libcurl or no libmd; fetch the model with `hf download`, or install "
      "their development packages and build again");
}

}  // namespace reprise::decode
