// A scenario as the tapes that its processes would leave, if every call returned.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "properties/model/reference_pairing.hpp"
#include "properties/model/scenario.hpp"
#include "sim/types.hpp"
#include "traces/job.hpp"

namespace ranktape::model {

class Recording {
 public:
  // One call of a host. Those that set up streams and communicators have no site.
  struct Entry {
    std::optional<Site> site;
    Origin early_bound;  // the CommBound before it, if the split may not have ended
    Origin call;
    Origin end;  // its Return
  };

  explicit Recording(const Scenario& scenario);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  const Scenario& scenario() const { return scenario_; }
  const Pairing& pairing() const { return pairing_; }
  const Trace& trace() const { return trace_; }
  const Job& job() const { return job_; }
  const std::vector<Entry>& entries_of(int host) const { return entries_[host]; }
  const Event& at(Origin origin) const { return trace_.tapes[origin.process].events[origin.event]; }
  Site site_of(Origin origin) const { return sites_.at(origin); }
  // Adds what the tapes of a job that passed would also have: completions and exits.
  void finish();

  ProcessId process_of(int rank) const;
  CommId comm_of(int rank, Handle handle) const;

 private:
  struct Draft {
    std::optional<Site> site;
    ThreadId thread = 0;
    EventBody body;
  };

  int device_of(int rank) const;
  StreamId stream_id(int rank, int stream) const;
  std::vector<Draft> drafts_of(int host) const;
  EventBody event_of(Site site) const;
  EventBody creation_of(int rank, Handle handle) const;
  Origin append(int host, ThreadId thread, EventBody body);
  void append_call(int host, Draft draft);
  void append_return(int host);

  const Scenario& scenario_;
  Pairing pairing_;
  Trace trace_;
  Job job_;
  std::vector<std::vector<Entry>> entries_;
  std::map<Origin, Site> sites_;
  std::set<std::pair<ProcessId, CommId>> bound_;
};

}  // namespace ranktape::model
