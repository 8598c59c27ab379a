/* How a framework tells the recorder what NCCL and CUDA cannot see: groups, tensors, models,
 * stacks, exceptions, and calls on gloo. docs/trace-format.md describes the events it writes.
 *
 * The launcher preloads the library, so do not link to it: look the functions up with
 * dlsym(RTLD_DEFAULT, ...), and record nothing if they are absent.
 *
 * - Every function is thread-safe, copies its arguments, and never ends the job. When nothing is
 *   being recorded it does nothing, and returns 0 unless stated.
 * - Strings are UTF-8. A null string is empty, and so is a null array.
 * - Functions, types and reductions go by the names that reports use: "all_reduce", "bfloat16",
 *   "sum". Any other name means "not known", which never disagrees with another rank.
 * - Functions and structs never change. Later releases add functions; ask dlsym for them.
 */
#ifndef RANKTAPE_ADAPTER_API_H
#define RANKTAPE_ADAPTER_API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* ---- The recording ---- */

bool ranktape_is_active(void);

/* Whether this process has written an event. A process that writes none leaves no tape. */
bool ranktape_has_tape(void);

/* Gives up: marks the tape as incomplete, and prints the reason once. */
void ranktape_stop(const char* reason);

/* The framework did something that may communicate and that these functions cannot express. */
void ranktape_unmodelled(const char* what);

/* The recording does not watch something, but misses no call. Reports repeat the text. */
void ranktape_notice(const char* what);

/* ---- Definitions ----
 *
 * Equal values get equal references, and cost no tape until an event cites them. References stay
 * valid in a forked child. 0 is "none". */

typedef uint32_t ranktape_ref;

#define RANKTAPE_NO_PEER INT32_MIN
#define RANKTAPE_UNKNOWN_COUNT UINT64_MAX

/* What ranks must agree on. */
typedef struct ranktape_signature {
  const char* function;
  const char* type;
  const char* reduction;
  int32_t peer;   /* the root or the partner, as a rank of the group; or RANKTAPE_NO_PEER */
  int32_t tag;    /* of gloo's sends and receives; else 0 */
  uint64_t count; /* elements, as NCCL counts them; or RANKTAPE_UNKNOWN_COUNT */
} ranktape_signature;

enum {
  RANKTAPE_ENTRY_IS_BUFFER = 1,
  RANKTAPE_ENTRY_REQUIRES_GRAD = 2,
  RANKTAPE_ENTRY_IS_REPLICATED = 4 /* the wrapper broadcasts or reduces it */
};

typedef struct ranktape_layout_entry {
  ranktape_ref name; /* a text */
  ranktape_ref tensor;
  uint32_t flags;
} ranktape_layout_entry;

ranktape_ref ranktape_define_text(const char* text);

ranktape_ref ranktape_define_names(const ranktape_ref* texts, size_t text_count);

/* `source` is the text of the line, and the columns are byte offsets into it, or both 0. */
ranktape_ref ranktape_define_frame(const char* file, uint32_t line, const char* function,
                                   bool is_user, const char* source, uint32_t column_begin,
                                   uint32_t column_end);

/* Innermost frame first. */
ranktape_ref ranktape_define_stack(const ranktape_ref* frames, size_t frame_count);

/* `device` is like "cpu" or "cuda:1". Strides are in elements; a sparse tensor has none. */
ranktape_ref ranktape_define_tensor(const char* type, const char* device, const int64_t* shape,
                                    size_t dimensions, const int64_t* strides, size_t stride_count);

/* Where sizes may differ between ranks, the signature's count is unknown, and the two arrays hold
 * the elements that go to and come from each rank. */
ranktape_ref ranktape_define_operation(const char* name, uint32_t group,
                                       const ranktape_signature* signature,
                                       const ranktape_ref* inputs, size_t input_count,
                                       const ranktape_ref* outputs, size_t output_count,
                                       const int64_t* send_counts, size_t send_ranks,
                                       const int64_t* receive_counts, size_t receive_ranks);

/* Parameters in the model's order, then buffers. */
ranktape_ref ranktape_define_layout(const ranktape_layout_entry* entries, size_t entry_count);

/* For ranktape_model_sharded. `placements` holds a text for each entry, or 0 where not known. */
ranktape_ref ranktape_define_sharded_layout(const ranktape_layout_entry* entries,
                                            size_t entry_count, const ranktape_ref* placements);

/* The layer that was running when an exception was raised. `model` may be 0. The layer needs
 * `expected_size` (-1: not known) in one dimension of its input: 1 is the second, -1 the last. */
ranktape_ref ranktape_define_failed_layer(uint32_t model, const char* name, const char* description,
                                          const ranktape_ref* inputs, size_t input_count,
                                          int64_t expected_size, int32_t expected_dimension);

/* ---- The process and its groups ----
 *
 * Groups, communicators, models and calls are numbered per tape: a forked child must forget its
 * parent's. */

void ranktape_library(const char* name, const char* version);

/* `rendezvous` is the same on all ranks of a job, and differs between jobs that run side by side:
 * a hash of the store's port, say. 0 if there is no such number. */
void ranktape_identity(int32_t rank, int32_t world_size, uint64_t rendezvous);

/* Call it on members, before they wait for each other. `members` are global ranks. A name is "by
 * order" if it counts the groups made so far. Returns the group's number. */
uint32_t ranktape_group_join(const char* name, const char* description, const char* backend,
                             const int32_t* members, size_t member_count, bool is_named_by_order,
                             ranktape_ref stack);

/* An exception that ends the process. It `is_communication` if another rank most likely caused it.
 */
void ranktape_exception(const char* type, const char* message, ranktape_ref stack,
                        bool is_communication, bool is_interrupt, ranktape_ref failed_layer);

/* The line that is about to end the process on purpose. */
void ranktape_exit_called(ranktape_ref stack);

/* ---- The store ---- */

/* Before the thread waits for keys. The wait `is_jobs_own` if only the job's ranks can end it: they
 * met at this store, and the caller has set no timeout of its own, which it might expect to pass.
 */
void ranktape_store_wait(const char* const* keys, size_t key_count, bool is_jobs_own,
                         ranktape_ref stack);
void ranktape_store_answer(bool raised);

/* Before the key is set. */
void ranktape_store_set(const char* key);

/* ---- Operations ---- */

/* Before a span that begins while the thread handles an exception, or cleans up after one. */
void ranktape_unwinding(const char* type, const char* message, ranktape_ref stack);

/* Describes the calling thread's spans, until it calls this again. Either argument may be 0.
 * `label` says what they carry, as "metric val_loss": paired calls whose labels differ are a fault.
 * `origin` is the stack that asked for this work earlier, or on another thread. It takes the place
 * of a span's own stack, from the innermost frame of the user's outwards. */
void ranktape_label(const char* label, ranktape_ref origin);

/* The calling thread's NCCL, CUDA and gloo calls between these two carry out the operation. Spans
 * do not nest. */
void ranktape_span_begin(ranktape_ref operation, ranktape_ref stack);
void ranktape_span_end(bool raised);

/* ---- Gloo ----
 *
 * The recorder sees NCCL by itself, but not gloo. Write each call before making it. Follow create,
 * wait and destroy with ranktape_return, and likewise a call that could not be issued. */

#define RANKTAPE_NO_CALL UINT64_MAX

/* `key` is the same on every member and on no other communicator. Returns its number. */
uint32_t ranktape_gloo_create(uint64_t key, int32_t size, int32_t rank, ranktape_ref stack);
void ranktape_gloo_destroy(uint32_t comm, bool is_abort);

/* Returns the call's number, or RANKTAPE_NO_CALL, which the next two functions ignore. */
uint64_t ranktape_gloo_call(uint32_t comm, const ranktape_signature* signature);
void ranktape_gloo_wait(uint64_t call);

/* The call succeeded. `source` sent to a receive from any source; otherwise RANKTAPE_NO_PEER. */
void ranktape_gloo_complete(uint64_t call, int32_t source);

/* The calling thread's latest call came back. */
void ranktape_return(bool raised);

/* ---- Models ---- */

/* Call it before the wrapper communicates. `group` is 0 for a wrapper within one process. Returns
 * the model's number. */
uint32_t ranktape_model_wrapped(const char* wrapper, uint32_t group, ranktape_ref layout,
                                ranktape_ref stack);

/* `stack` is 0 if the change was only noticed later. */
void ranktape_model_changed(uint32_t model, ranktape_ref layout, ranktape_ref stack);

/* A forward pass enters the wrapper. */
void ranktape_model_input(uint32_t model, const ranktape_ref* tensors, size_t tensor_count,
                          bool is_training, bool is_grad_enabled, ranktape_ref stack);

/* The wrapper cut tensor number `input` of the latest forward pass into one piece per device. */
void ranktape_input_scattered(uint32_t model, uint32_t input, int32_t dimension,
                              const ranktape_ref* pieces, size_t piece_count);

/* The part of a model that `group` shards or replicates, with each tensor's whole shape. Call it
 * once for each such group, before the wrapper communicates: first with `model` 0, and then with
 * the number that it returned. */
uint32_t ranktape_model_sharded(uint32_t model, const char* wrapper, uint32_t group,
                                ranktape_ref layout, ranktape_ref stack);

/* ---- Training ---- */

/* As ranktape_model_input, for a pass whose gradients stay local, as under no_sync. */
void ranktape_model_input_unsynced(uint32_t model, const ranktape_ref* tensors, size_t tensor_count,
                                   bool is_training, bool is_grad_enabled, ranktape_ref stack);

/* Around each outermost backward pass. */
void ranktape_backward_begin(ranktape_ref stack);
void ranktape_backward_end(bool raised);

/* These trained parameters got no gradient. Each `is_left_out` if the group's next collective
 * reduces the others without it. Otherwise the wrapper waits for them, and a call with `names` 0
 * says that a later pass has supplied them. */
void ranktape_gradients_missing(uint32_t model, uint32_t group, ranktape_ref names,
                                bool is_left_out);

/* The settings that changed since the last call for this optimizer, which the caller numbers from
 * 1. `stack` is 0 if the change was only noticed later. */
void ranktape_optimizer_settings(uint32_t optimizer, const char* const* names,
                                 const char* const* values, size_t count, ranktape_ref stack);

/* The optimizer is about to update parameters of the model. */
void ranktape_optimizer_step(uint32_t optimizer, uint32_t model, ranktape_ref stack);

/* With `stack` 0, before a final sample: they may have been written since the last step. */
void ranktape_weights_loaded(uint32_t model, ranktape_ref stack);

/* ---- Fingerprints ---- */

enum {
  RANKTAPE_SUBJECT_PARAMETERS = 0,
  RANKTAPE_SUBJECT_GRADIENTS = 1,
  RANKTAPE_SUBJECT_OPTIMIZER_STATE = 2
};

#define RANKTAPE_ON_HOST (-1)

/* Tensors of which every member of the group holds a replica. */
typedef struct ranktape_sample {
  uint32_t model;
  uint32_t group;
  uint32_t subject;
  ranktape_ref names; /* one for each tensor */
  bool is_final;      /* the model, or the process, is ending */
  int32_t device;     /* a CUDA ordinal, or RANKTAPE_ON_HOST */
  void* stream;       /* a cudaStream_t of that device */
} ranktape_sample;

typedef struct ranktape_region {
  const void* address;
  uint64_t bytes;
} ranktape_region;

/* Call it before the job makes an NCCL communicator, since the kernel cannot safely be loaded
 * later. False if the user has turned fingerprints off. */
bool ranktape_enable_fingerprints(void);

/* Host memory is read before this returns. Device memory is read by work that this adds to the
 * stream, and that nobody waits for. Ranks must choose the same moments. */
void ranktape_fingerprint(const ranktape_sample* sample, const ranktape_region* regions,
                          size_t region_count);

/* ---- Accesses, for finding races ---- */

enum {
  RANKTAPE_TOUCH_WRITES = 1,
  RANKTAPE_TOUCH_IS_PARTIAL = 2,   /* only some of the bytes, as by an index */
  RANKTAPE_TOUCH_IS_ALLOCATION = 4 /* no access: a tensor that is new has all of this memory */
};

typedef struct ranktape_touch {
  uint64_t address;
  uint64_t bytes;
  uint64_t flags;
} ranktape_touch;

/* Work that touches this device memory has been put into the stream. With RANKTAPE_ON_HOST as the
 * device there is no such work: the touches describe the thread's next copy or call. Tell of each
 * allocation before, or with, its first use. */
void ranktape_access(ranktape_ref name, int32_t device, void* stream, const ranktape_touch* touches,
                     size_t count, ranktape_ref stack);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif /* RANKTAPE_ADAPTER_API_H */
