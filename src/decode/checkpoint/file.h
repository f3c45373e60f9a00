// Small helpers over POSIX files.
#ifndef REPRISE_DECODE_CHECKPOINT_FILE_H_
#define REPRISE_DECODE_CHECKPOINT_FILE_H_

#include <sys/types.h>

#include <string>
#include <utility>

#include "absl/strings/string_view.h"
#include "reprise/status.h"

namespace reprise::decode {

// An open file descriptor.
class File {
 public:
  // open(2), with O_CLOEXEC. The error names the path: kNotFound if it is absent; otherwise
  // kUnavailable with O_CREAT, and kBadFile without. A link to nothing is not absent.
  static absl::StatusOr<File> Open(const std::string& path, int flags);

  // For reading a checkpoint's file. kBadFile for a pipe or a device, which might never end.
  static absl::StatusOr<File> OpenRegular(const std::string& path);

  // A duplicate of descriptor 0. Opening /dev/stdin instead fails for a socket.
  static File StandardInput();

  File(File&& other) noexcept : fd_(std::exchange(other.fd_, -1)), path_(std::move(other.path_)) {}
  File& operator=(File&&) = delete;
  ~File();

  int fd() const { return fd_; }
  const std::string& path() const { return path_; }

  // kBadFile for anything but a regular file.
  absl::StatusOr<size_t> Size() const;

  // Reads exactly `bytes`; kBadFile if the file ends first.
  absl::Status ReadAt(size_t offset, size_t bytes, void* out) const;

  // Writes all of `data`; kUnavailable if it cannot.
  absl::Status Write(absl::string_view data) const;

  // "cannot <action> <path>: <errno's text>".
  absl::Status LastError(Code code, absl::string_view action) const;

 private:
  File(int fd, std::string path) : fd_(fd), path_(std::move(path)) {}

  int fd_;
  std::string path_;
};

inline constexpr size_t kMaxTextFileBytes = size_t{256} << 20;

// The bytes of a file or a pipe. kNotFound if it is absent, kBadFile if it is unreadable or longer
// than `max_bytes`.
absl::StatusOr<std::string> ReadFile(const std::string& path, size_t max_bytes = kMaxTextFileBytes);
absl::StatusOr<std::string> ReadFile(const File& file, size_t max_bytes = kMaxTextFileBytes);

// True for a link to nothing too, so that a file whose bytes are lost is not taken for an absent
// one.
bool PathExists(const std::string& path);

// These follow links.
bool IsRegularFile(const std::string& path);
bool IsDirectory(const std::string& path);

// Whether `name` is a relative path of printable characters that stays below its folder.
bool StaysInFolder(absl::string_view name);

// An error that says how to fetch the real file, if `start` begins a Git LFS pointer.
absl::Status CheckNotLfsPointer(absl::string_view start);

// The same, and an error if `start` begins UTF-16 text.
absl::Status CheckPlainText(absl::string_view start);

inline constexpr char kByteOrderMark[] = "\xEF\xBB\xBF";

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_CHECKPOINT_FILE_H_
