#include "decode/checkpoint/http.h"

namespace reprise::decode {

absl::StatusOr<std::unique_ptr<HttpClient>> HttpClient::Create(const HubConnection&) {
  return Error(Code::kUnsupported,
               "this build has no libcurl; fetch the model with `hf download`, or install "
               "libcurl's development package and build again");
}

}  // namespace reprise::decode
