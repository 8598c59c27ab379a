#include "replay/shrink/pieces.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "replay/cut/omissions.hpp"
#include "replay/cut/rounds.hpp"
#include "traces/hash.hpp"

namespace ranktape::shrink {
namespace {

using cut::is_one_of;
using Kind = Piece::Kind;

class Sorter {
 public:
  Sorter(const Trace& trace, const Job& job)
      : trace_(trace),
        rosters_(trace.catalog, job),
        rounds_(cut::find_rounds(trace.catalog, job, rosters_)) {
    for (const cut::Round& round : rounds_.all) {
      pieces_.push_back({round.is_creation ? Kind::setup : Kind::calls});
    }
    for (ProcessId process = 0; process < job.workers.size(); ++process) {
      read(process, *job.workers[process].tape);
    }
  }

  std::vector<Piece> pieces() && {
    for (const std::size_t piece : in_use_) pieces_[piece].events.clear();
    std::erase_if(pieces_, [](const Piece& piece) { return piece.events.empty(); });
    std::ranges::stable_sort(pieces_, {}, &Piece::moment);
    return std::move(pieces_);
  }

 private:
  // What is known of the tape that is being read.
  struct Reading {
    std::size_t moment = 0;
    std::map<CommId, std::size_t> comms;  // each with the piece that makes it
    std::map<std::uint32_t, std::size_t> groups;
    std::map<std::uint64_t, std::size_t> repeats;
    std::map<std::pair<std::uint8_t, ThreadId>, std::size_t> unclosed;
  };

  void read(ProcessId process, const Tape& tape) {
    now_ = {};
    const auto number = static_cast<std::size_t>(&tape - trace_.tapes.data());
    for (EventIndex at = 0; at < tape.events.size(); ++at) {
      const Event& event = tape.events[at];
      const std::uint32_t round = rounds_.by_event[process][at];
      now_.moment += is_one_of<Call>(event) ? 1 : 0;
      const std::size_t piece = round != cut::Rounds::kNone ? round : piece_of(event);
      note_uses(event, piece);
      if (piece == kNoPiece) continue;
      pieces_[piece].events.push_back({number, at});
      pieces_[piece].moment = std::max(pieces_[piece].moment, now_.moment);
    }
  }

  void note_uses(const Event& event, std::size_t piece) {
    const auto use = [&](const auto& makers, std::uint32_t number) {
      if (const auto found = makers.find(number); found != makers.end()) {
        in_use_.insert(found->second);
      }
    };
    const cut::Creation creation = cut::creation_of(event);
    if (creation.comm != 0) now_.comms[creation.comm] = piece;
    use(now_.comms, event.as<Call>() ? event.as<Call>()->comm : creation.parent);
    std::visit(
        Overloaded{
            [&](const GroupJoin& join) {
              now_.groups[join.group] = piece;
              if (trace_.catalog[join.definition].description == "default_pg") {
                in_use_.insert(piece);
              }
            },
            [&](const SpanBegin& span) { use(now_.groups, trace_.catalog[span.operation].group); },
            [&](const auto& body) {
              if constexpr (requires { body.group; }) use(now_.groups, body.group);
            },
        },
        event.body);
  }

  std::size_t add(Kind kind) {
    pieces_.push_back({kind});
    return pieces_.size() - 1;
  }

  // The n-th event with this key on each tape.
  std::size_t shared(Kind kind, std::uint64_t key) {
    const auto [found, is_new] = shared_.try_emplace({key, now_.repeats[key]++});
    if (is_new) found->second = add(kind);
    return found->second;
  }

  std::size_t piece_of(const Event& event) {
    if (is_one_of<EventRecord, EventDestroy, StreamWait, StreamDestroy, Synchronize, QueryDone,
                  Copy, Work, Free, Access, WaitCall, CommEnd>(event)) {
      return add(Kind::device_work);
    }
    if (is_one_of<StoreWait, BackwardBegin>(event)) {
      const bool is_store = is_one_of<StoreWait>(event);
      return now_.unclosed[{is_store, is_store ? event.thread : 0}] =
                 is_store ? add(Kind::annotation) : shared(Kind::annotation, BackwardBegin::kKind);
    }
    if (is_one_of<StoreAnswer, BackwardEnd>(event)) {
      const bool is_store = is_one_of<StoreAnswer>(event);
      const auto opening = now_.unclosed.extract({is_store, is_store ? event.thread : 0});
      return opening ? opening.mapped() : add(Kind::annotation);
    }
    if (is_one_of<StoreSet, InputScattered, ModelChanged, GradientsMissing, OptimizerSettings,
                  WeightsLoaded, Unwinding>(event)) {
      return add(Kind::annotation);
    }
    if (!is_one_of<ModelWrapped, ModelSharded, ModelInput, OptimizerStep, Sample>(event)) {
      return kNoPiece;
    }
    std::uint64_t key = event.body.index();
    std::visit(
        [&](const auto& body) {
          if constexpr (requires { body.model; }) key = hash_of(key, body.model);
          if constexpr (requires { body.subject; }) key = hash_of(key, body.subject);
        },
        event.body);
    return shared(Kind::annotation, key);
  }

  static constexpr std::size_t kNoPiece = ~std::size_t{0};

  const Trace& trace_;
  cut::Rosters rosters_;
  cut::Rounds rounds_;
  std::vector<Piece> pieces_;  // the first are the rounds
  std::map<std::pair<std::uint64_t, std::size_t>, std::size_t> shared_;
  std::set<std::size_t> in_use_;
  Reading now_;
};

}  // namespace

std::vector<Piece> find_pieces(const Trace& trace) {
  const std::vector<Job> jobs = split_into_jobs(trace);
  return jobs.empty() ? std::vector<Piece>{} : Sorter(trace, jobs.front()).pieces();
}

}  // namespace ranktape::shrink
