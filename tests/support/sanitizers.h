// Which sanitizer the tests are built with. Each has its own allocator, and reserves terabytes of
// address space.
#pragma once

// GCC defines these two itself.
#ifdef __has_feature
#if __has_feature(address_sanitizer) && !defined(__SANITIZE_ADDRESS__)
#define __SANITIZE_ADDRESS__ 1  // NOLINT(bugprone-reserved-identifier)
#endif
#if __has_feature(thread_sanitizer) && !defined(__SANITIZE_THREAD__)
#define __SANITIZE_THREAD__ 1  // NOLINT(bugprone-reserved-identifier)
#endif
#endif

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define GRAPHRUN_SANITIZED 1
#else
#define GRAPHRUN_SANITIZED 0
#endif

namespace gr::testing {

inline constexpr bool kSanitized = GRAPHRUN_SANITIZED != 0;

#ifdef __SANITIZE_THREAD__
inline constexpr bool kThreadSanitized = true;
#else
inline constexpr bool kThreadSanitized = false;
#endif

}  // namespace gr::testing
