/* Another framework's use of the adapter API, from plain C, with careless arguments too. */
#define _GNU_SOURCE
#include "runtime/record/adapter_api.h"

#include <dlfcn.h>

#define API(name) ((__typeof__(&ranktape_##name))dlsym(RTLD_DEFAULT, "ranktape_" #name))

int main(void) {
  if (API(is_active) == NULL || !API(is_active)()) return 2;

  const ranktape_ref frame = API(define_frame)("/job/main.jl", 7, "step", true, "sum!(x)", 0, 4);
  const ranktape_ref stack = API(define_stack)(&frame, 1);
  if (stack != API(define_stack)(&frame, 1) || API(has_tape)()) return 3;

  const int32_t members[] = {0};
  API(library)("example", NULL);
  API(identity)(0, 1, 0);
  const uint32_t group = API(group_join)("all", NULL, "gloo", members, 1, false, stack);
  const uint32_t comm = API(gloo_create)(42, 1, 0, stack);
  API(return )(false);

  const ranktape_signature sum = {"all_reduce", "float4", "sum", RANKTAPE_NO_PEER, 0, 6};
  const ranktape_ref operation =
      API(define_operation)("sum!", group, &sum, NULL, 3, NULL, 0, NULL, 0, NULL, 0);
  API(span_begin)(operation, stack);
  const uint64_t call = API(gloo_call)(comm, &sum);
  API(span_end)(false);
  API(gloo_complete)(call, RANKTAPE_NO_PEER);
  API(gloo_wait)(RANKTAPE_NO_CALL);

  const ranktape_ref asker = API(define_frame)("/job/main.jl", 3, "ask", true, "log(x)", 0, 3);
  API(label)("metric loss", API(define_stack)(&asker, 1));
  API(span_begin)(operation, stack);
  API(span_end)(false);
  API(label)(NULL, frame); /* which is no stack */
  API(span_begin)(operation, stack);
  API(span_end)(false);
  return 0;
}
