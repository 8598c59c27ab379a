// Preloaded in front of NCCL, it spoils each process's third ncclAllReduce as FAULT says: "max"
// takes a maximum in its place, and a number makes rank 1 late by that many seconds.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { kMax = 2 };

typedef int AllReduce(const void*, void*, size_t, int, int, void*, void*);
typedef int UserRank(void*, int*);

int ncclAllReduce(const void* in, void* out, size_t count, int type, int op, void* comm,
                  void* stream) {
  static int calls = 0;
  const char* fault = getenv("FAULT");
  if (++calls == 3) {
    int rank = 0;
    ((UserRank*)dlsym(RTLD_DEFAULT, "ncclCommUserRank"))(comm, &rank);
    if (strcmp(fault, "max") == 0) op = kMax;
    if (rank == 1) sleep(atoi(fault));
  }
  return ((AllReduce*)dlsym(RTLD_NEXT, "ncclAllReduce"))(in, out, count, type, op, comm, stream);
}
