// Which of Highway's targets this processor can run. Highway's own test is in its shared library,
// which must not be brought into a job.
#pragma once

namespace ranktape::kernels {

// What Highway lets the compiler use in each target, and that some processor lacks.
#ifdef __x86_64__
inline bool has_avx2() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") &&
         __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("fma");
}

inline bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
}
#endif

}  // namespace ranktape::kernels
