// The environment variables through which the launcher configures a job's processes.
#pragma once

namespace ranktape::environment {

// The local folder that tapes are written to. Without it nothing is recorded.
inline constexpr const char* kTrace = "RANKTAPE_TRACE";
// The id of the launcher's own tape, in decimal.
inline constexpr const char* kLauncher = "RANKTAPE_LAUNCHER";
// The file that lets one process of the job warn that the trace cannot be written.
inline constexpr const char* kTicket = "RANKTAPE_TICKET";
// The size at which a process begins its next segment; 0 for the usual one.
inline constexpr const char* kSegmentBytes = "RANKTAPE_SEGMENT_BYTES";
// Set by --no-fingerprints.
inline constexpr const char* kNoFingerprints = "RANKTAPE_NO_FINGERPRINTS";
// Under `ranktape sim`: how many virtual GPUs there are, the seed, and the coordinator's socket.
inline constexpr const char* kGpus = "RANKTAPE_GPUS";
inline constexpr const char* kSeed = "RANKTAPE_SEED";
inline constexpr const char* kCoordinator = "RANKTAPE_COORDINATOR";
// Under `ranktape sim`: the schedule string whose rules the virtual GPUs follow.
inline constexpr const char* kSchedule = "RANKTAPE_SCHEDULE";
// Set by `sim --no-races`.
inline constexpr const char* kNoRaces = "RANKTAPE_NO_RACES";
// Set by `sim --hostile`.
inline constexpr const char* kHostile = "RANKTAPE_HOSTILE";
// Set by `sim --inject`: the injection, and a file that the rank makes when it fires.
inline constexpr const char* kInject = "RANKTAPE_INJECT";
inline constexpr const char* kInjected = "RANKTAPE_INJECTED";

}  // namespace ranktape::environment
