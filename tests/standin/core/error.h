// The errors that the core returns, under the numbers that CUDA and MUSA share.
#ifndef REPRISE_TESTS_STANDIN_CORE_ERROR_H_
#define REPRISE_TESTS_STANDIN_CORE_ERROR_H_

namespace reprise::standin {

enum class Error {
  kNone = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,

  kInvalidPitch = 12,
  kInvalidDirection = 21,
  kInvalidFunction = 98,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidHandle = 400,
  kIllegalState = 401,
  kNotReady = 600,
  kIllegalAddress = 700,
  kPeerUnsupported = 217,
  kPeerAlreadyEnabled = 704,
  kLaunchFailure = 719,
  kNotPermitted = 800,
  kNotSupported = 801,
  kCaptureUnsupported = 900,
  kCaptureInvalidated = 901,
  kCaptureMerge = 902,
  kCaptureUnmatched = 903,
  kCaptureUnjoined = 904,
  kCaptureIsolation = 905,
  kCaptureImplicit = 906,
  kCapturedEvent = 907,
  kCaptureWrongThread = 908,
  kUpdateFailure = 910,
};

}  // namespace reprise::standin

#define STANDIN_TRY(...)                                         \
  do {                                                           \
    const ::reprise::standin::Error tried = (__VA_ARGS__);       \
    if (tried != ::reprise::standin::Error::kNone) return tried; \
  } while (false)

#endif  // REPRISE_TESTS_STANDIN_CORE_ERROR_H_
