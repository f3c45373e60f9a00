#include "core/profile.h"

#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace reprise::standin {
namespace {

// Reads a whole number, which K, M or G may follow.
bool ParseAmount(std::string_view text, size_t* amount) {
  const size_t unit = std::string_view("KMG").find(text.back());
  const size_t shift = unit == std::string_view::npos ? 0 : 10 * (unit + 1);
  if (shift != 0) text.remove_suffix(1);
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, *amount);
  return error == std::errc() && stop == end &&
         !__builtin_mul_overflow(*amount, size_t{1} << shift, amount);
}

template <class T>
void Override(const char* name, const char* expected, bool (*valid)(size_t), T* setting) {
  const char* text = std::getenv(name);
  if (text == nullptr || *text == '\0') return;
  size_t amount = 0;
  if (!ParseAmount(text, &amount) || !valid(amount)) {
    std::fprintf(stderr, "stand-in: %s is \"%s\"; set it to %s\n", name, text, expected);
    std::_Exit(2);
  }
  *setting = static_cast<T>(amount);
}

Profile ReadProfile() {
  Profile profile = VendorProfile();
  Override(
      "REPRISE_STANDIN_LANES", "32, 64 or 128",
      [](size_t n) { return n == 32 || n == 64 || n == 128; }, &profile.lanes);
  Override(
      "REPRISE_STANDIN_DEVICES", "a count from 0 to 16", [](size_t n) { return n <= 16; },
      &profile.devices);
  Override(
      "REPRISE_STANDIN_MEMORY", "a size up to 1024G, such as 1048576, 512M or 8G",
      [](size_t n) { return n > 0 && n <= size_t{1} << 40; }, &profile.memory_bytes);
  Override(
      "REPRISE_STANDIN_WIDEST_REPLAY", "a count of outputs, or 0 to spoil every replayed GEMM",
      [](size_t n) { return n <= 0x7fffffff; }, &profile.widest_replay);
  bool is_s80 = false;
  Override(
      "REPRISE_STANDIN_S80", "0 or 1", [](size_t n) { return n <= 1; }, &is_s80);
  if (is_s80) {
    profile.architecture = 21;
    profile.shared_bytes = 28 << 10;
    profile.has_graphs = profile.has_bf16 = profile.maps_host_memory = false;
  }
  if (const char* only = std::getenv("REPRISE_STANDIN_ONLY");
      only != nullptr && std::string_view(only) != profile.backend) {
    profile.devices = 0;
  }
  return profile;
}

}  // namespace

const Profile& GetProfile() {
  static const Profile kProfile = ReadProfile();
  return kProfile;
}

}  // namespace reprise::standin
