#include "traces/long/sizes.hpp"

#include "traces/long/routine.hpp"
#include "traces/main_tensors.hpp"

namespace ranktape {
namespace {

std::uint64_t form_of(const Signature& call) {
  return hash_of(call.function, call.type, call.reduction, call.peer, call.tag,
                 call.count == kUnknownCount);
}

std::uint64_t hash_all(const std::vector<std::int64_t>& numbers, std::uint64_t seed) {
  return hash_bytes(numbers.data(), numbers.size() * sizeof(std::int64_t), seed);
}

}  // namespace

Sizes::Parts Sizes::parts_of(const Shape& shape, const Preface& preface) {
  Parts parts;
  const auto take = [&]<class T>(T event, const auto& form) {
    Decoder(shape.before_operand).get_fields(event);
    parts.form = hash_of(form(event), shape.kind, shape.thread, event.stack.id);
  };
  switch (shape.kind) {
    case Call::kKind:
      take(Call{}, [&](const Call& call) { return (parts = parts_of(call)).form; });
      break;
    case SpanBegin::kKind:
      take(SpanBegin{}, [&](const SpanBegin& span) {
        return (parts = parts_of(preface.decode(span.operation), preface)).form;
      });
      break;
    case Copy::kKind:
      take(Copy{}, [](const Copy& copy) {
        return hash_of(copy.stream, copy.from, copy.to, copy.is_async);
      });
      break;
    case Access::kKind:
      take(Access{}, [](const Access& access) { return hash_of(access.stream, access.name.id); });
      break;
    case Free::kKind: take(Free{}, [](const Free& freed) { return hash_of(freed.device); }); break;
    case ModelInput::kKind:
      take(ModelInput{}, [](const ModelInput& input) {
        return hash_of(input.model, input.is_training, input.is_grad_enabled,
                       input.syncs_gradients);
      });
      break;
    default: parts.form = hash_text(shape.record);
  }
  return parts;
}

Sizes::Parts Sizes::parts_of(const Call& call) {
  const Tally tally = tally_of(call);
  return {hash_of(form_of(call.signature), call.comm, call.stream, tally.count),
          comms_.weight_of(tally) * (hash_of(call.signature.count) | 1U),
          tally.count == 0 ? 0 : channel_of(tally, false)};
}

Sizes::Parts Sizes::parts_of(const Operation& operation, const Preface& preface) {
  const Signature& signature = operation.signature;
  const Tally tally = tally_of(Call{operation.group, 0, signature});
  std::uint64_t form =
      hash_text(operation.name, hash_text(operation.label, form_of(signature) + operation.group));
  std::uint64_t sizes = hash_of(signature.count);

  const auto& tensors = main_tensors(operation);
  if (tensors.size() == 1 && signature.count != kUnknownCount) {
    const Tensor tensor = preface.decode(tensors.front());
    form = hash_text(tensor.device, hash_mix(form, static_cast<std::uint64_t>(tensor.type)));
    sizes = hash_all(tensor.shape, hash_all(tensor.strides, sizes));
  }
  if (signature.function == Function::all_gather) sizes = hash_all(operation.receive_counts, sizes);
  if (signature.function == Function::reduce_scatter)
    sizes = hash_all(operation.send_counts, sizes);
  return {form, groups_.weight_of(tally) * (sizes | 1U) + weight_of_shares(operation),
          channel_of(tally, true)};
}

std::uint64_t Sizes::weight_of_shares(const Operation& operation) {
  if (operation.signature.function != Function::all_to_all) return 0;
  std::uint64_t weight = 0;
  const auto add = [&](Counted what, const std::vector<std::int64_t>& counts) {
    for (std::int32_t peer = 0; const std::int64_t count : counts) {
      weight +=
          groups_.weight_of({what, operation.group, peer++, 0, static_cast<std::uint64_t>(count)});
    }
  };
  add(Counted::sends, operation.send_counts);
  add(Counted::receives, operation.receive_counts);
  return weight;
}

void Sizes::skip(Tally omitted) {
  const Counted what = omitted.what;
  switch (what) {
    case Counted::collectives:
    case Counted::sends:
    case Counted::receives: break;
    case Counted::operations: omitted.what = Counted::collectives; break;
    case Counted::group_sends: omitted.what = Counted::sends; break;
    case Counted::group_receives: omitted.what = Counted::receives; break;
    default: return;
  }
  const std::uint32_t channel = channel_of(omitted, omitted.what != what);
  turns_[channel] += kTurn * omitted.count;
}

std::uint32_t Sizes::channel_of(const Tally& tally, bool is_group) {
  const auto [entry, is_new] = channels_.try_emplace(
      hash_of(is_group, tally.what, tally.id, tally.peer, tally.tag), turns_.size());
  if (is_new) turns_.push_back(1);
  return entry->second;
}

}  // namespace ranktape
