#include "runtime/trace_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <cstring>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "runtime/escape.h"
#include "runtime/log.h"

namespace reprise::internal {
namespace {

// Children and the ranks of a job inherit the variable, and two writers would garble one file.
int OpenTraceOfThisProcess(const std::string& path) {
  constexpr int kFlags = O_WRONLY | O_CREAT | O_CLOEXEC;
  const int descriptor = open(path.c_str(), kFlags, 0666);
  if (descriptor < 0) return descriptor;
  if (flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return descriptor;
  close(descriptor);
  return open(absl::StrCat(path, ".", getpid()).c_str(), kFlags, 0666);
}

// Perfetto 52 refuses a whole file in which a string ends with an escaped backslash.
std::string QuotedName(absl::string_view name) {
  return absl::StrReplaceAll(Quoted(name), {{"\\\\", "\\u005c"}});
}

double ToWholeNanoseconds(double microseconds) { return std::round(microseconds * 1000) / 1000; }

}  // namespace

TraceFile::TraceFile(const std::string& path)
    : descriptor_(OpenTraceOfThisProcess(path)), process_(getpid()) {
  if (descriptor_ >= 0 && ftruncate(descriptor_, 0) == 0 &&
      pwrite(descriptor_, "[]\n", 3, 0) == 3) {
    return;
  }
  status_ = Error(Code::kUnavailable, "REPRISE_TRACE names ", path,
                  ", which cannot be written: ", std::strerror(errno));
}

void TraceFile::WriteSpan(const Track& track, absl::string_view name, SourceLocation where,
                          double start, double duration) {
  if (getpid() != process_) return;
  const std::lock_guard lock(mutex_);
  const int group = GroupId(track.group);
  const double from = ToWholeNanoseconds(start);
  Append(absl::StrFormat(
      R"("ph":"X","pid":%d,"tid":%d,"ts":%.3f,"dur":%.3f,"name":%s,"args":{"at":%s})", group,
      TrackId(track), from, ToWholeNanoseconds(start + duration) - from, QuotedName(name),
      Quoted(absl::StrCat(where.file, ":", where.line))));
}

void TraceFile::WriteCounter(const Track& track, double time, uint64_t value) {
  if (getpid() != process_) return;
  const std::lock_guard lock(mutex_);
  Append(absl::StrFormat(R"("ph":"C","pid":%d,"ts":%.3f,"name":%s,"args":{"bytes":%d})",
                         GroupId(track.group), time, Quoted(track.name), value));
}

// The format calls a group a process, and a track a thread.
int TraceFile::GroupId(const std::string& group) {
  const auto [entry, is_new] = groups_.emplace(group, groups_.size() + 1);
  if (is_new) {
    Append(absl::StrFormat(R"("ph":"M","pid":%d,"name":"process_name","args":{"name":%s})",
                           entry->second, Quoted(group)));
  }
  return entry->second;
}

int TraceFile::TrackId(const Track& track) {
  // A thread whose id is a process's own would be taken for its main thread.
  constexpr size_t kFirstTrack = 1000;
  const auto [entry, is_new] =
      tracks_.emplace(std::pair(track.group, track.name), kFirstTrack + tracks_.size());
  if (is_new) {
    Append(absl::StrFormat(R"("ph":"M","pid":%d,"tid":%d,"name":"thread_name","args":{"name":%s})",
                           GroupId(track.group), entry->second, Quoted(track.name)));
  }
  return entry->second;
}

void TraceFile::Append(absl::string_view fields) {
  constexpr absl::string_view kClosing = "\n]\n";
  const std::string text = absl::StrCat(end_ == 0 ? "[\n{" : ",\n{", fields, "}", kClosing);
  if (pwrite(descriptor_, text.data(), text.size(), end_) == static_cast<ssize_t>(text.size())) {
    end_ += static_cast<off_t>(text.size() - kClosing.size());
  } else {
    Log(LogLevel::kError, "an event could not be written to the trace");
  }
}

}  // namespace reprise::internal
