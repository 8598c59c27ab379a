// Jobs of two ranks that finish on a good day and hang on another, each with its corrected form.
// Every one checks its own values.
#include "tests/programs/virtual_ranks.hpp"

namespace {

enum class Form { faulty, corrected };

// The same rank in a second communicator, with a stream of its own.
Rank beside(const Rank& self) {
  Rank other = self;
  OK(ncclCommSplit(self.comm, 0, self.rank, &other.comm, nullptr));
  other.stream = new_stream();
  return other;
}

void send(const Rank& self, const Buffer& buffer) {
  OK(ncclSend(buffer.data, buffer.count, ncclFloat, 1 - self.rank, self.comm, self.stream));
}

void receive(const Rank& self, const Buffer& buffer) {
  OK(ncclRecv(buffer.data, buffer.count, ncclFloat, 1 - self.rank, self.comm, self.stream));
}

// M17: the first call in each direction blocks its host, which is another fault than these.
void connect(const Rank& self) {
  const Buffer out({0});
  const Buffer in({0});
  OK(ncclGroupStart());
  send(self, out);
  receive(self, in);
  OK(ncclGroupEnd());
  self.sum(out);
  OK(cudaStreamSynchronize(self.stream));
}

Buffer own_value(const Rank& self) { return Buffer({10.0F + static_cast<float>(self.rank)}); }
Floats peers_value(const Rank& self) { return {11.0F - static_cast<float>(self.rank)}; }

// G10: it finishes only if the two kernels run side by side.
void opposite_orders(Rank& a, Form form) {
  const Rank b = beside(a);
  connect(a);
  connect(b);
  const Buffer on_a({1});
  const Buffer on_b({2});
  if (a.rank == 0 || form == Form::corrected) {
    a.sum(on_a);
    b.sum(on_b);
  } else {
    b.sum(on_b);
    a.sum(on_a);
  }
  EXPECT(on_a.read(a.stream) == Floats{2});
  EXPECT(on_b.read(b.stream) == Floats{4});
}

// M15: it finishes only if a send is buffered.
void send_first(Rank& self, Form form) {
  connect(self);
  const Buffer out = own_value(self);
  const Buffer in({0});
  if (form == Form::corrected) OK(ncclGroupStart());
  send(self, out);
  receive(self, in);
  if (form == Form::corrected) OK(ncclGroupEnd());
  EXPECT(in.read(self.stream) == peers_value(self));
}

// G12: it finishes only if cudaFree does not wait for the receive. A stream of rank 0 holds that
// receive while a kernel on the other communicator must run, so even without the free it needs the
// two side by side (G10). The corrected form therefore also sends first.
void free_between(Rank& a, Form form) {
  Rank b = beside(a);
  connect(a);
  connect(b);
  const Buffer out = own_value(a);
  const Buffer in({0});
  const Buffer spare({0});
  if (a.rank == 1) {
    b.stream = a.stream;
    receive(b, in);
    send(a, out);
  } else if (form == Form::faulty) {
    receive(a, in);
    OK(cudaFree(spare.data));
    send(b, out);
  } else {
    send(b, out);
    receive(a, in);
    OK(cudaFree(spare.data));
  }
  OK(cudaDeviceSynchronize());
  EXPECT(in.read(a.stream) == peers_value(a));
}

std::function<void()> on_two_gpus(void (*body)(Rank&, Form), Form form) {
  return [=] { run_ranks(Hosts::processes, 2, [=](Rank& self) { body(self, form); }); };
}

}  // namespace

int main(int argc, char** argv) {
  return run_scenarios({{"opposite_orders", on_two_gpus(opposite_orders, Form::faulty)},
                        {"opposite_orders_fixed", on_two_gpus(opposite_orders, Form::corrected)},
                        {"send_first", on_two_gpus(send_first, Form::faulty)},
                        {"send_first_fixed", on_two_gpus(send_first, Form::corrected)},
                        {"free_between", on_two_gpus(free_between, Form::faulty)},
                        {"free_between_fixed", on_two_gpus(free_between, Form::corrected)}},
                       argc, argv);
}
